import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisFuture;
import io.lettuce.core.RedisURI;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.dynamic.Commands;
import io.lettuce.core.dynamic.RedisCommandFactory;
import java.util.List;
import java.util.stream.Stream;

/** Get IDs with Lettuce. Usage: LettuceIds HOST:PORT */
class LettuceIds {
  /** Lettuce makes each method the command of the same name. */
  public interface Ids extends Commands {
    long nextid(String tag);

    String snowid();

    RedisFuture<List<Object>> mnextid(String tag, int count);
  }

  public static void main(String[] args) throws Exception {
    var uri = RedisURI.create("redis://" + args[0]);
    if (System.getenv("LEAFD_PASSWORD") != null) {
      uri.setAuthentication(System.getenv("LEAFD_PASSWORD"));
    }
    try (var client = RedisClient.create(uri);
        var connection = client.connect()) {
      var commands = new RedisCommandFactory(connection, List.of(StringCodec.UTF8));
      Ids leafd = commands.getCommands(Ids.class);
      System.out.println("incr " + connection.sync().incr("order"));
      System.out.println("next " + leafd.nextid("order"));
      System.out.println("snowflake " + Long.parseLong(leafd.snowid()));

      for (var batch : Stream.generate(() -> leafd.mnextid("order", 1000)).limit(10).toList()) {
        batch.get().forEach(id -> System.out.println("bulk " + id));
      }
    }
  }
}
