import java.util.List;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;
import redis.clients.jedis.commands.ProtocolCommand;

/** Get IDs with Jedis. Usage: JedisIds HOST:PORT */
class JedisIds {
  static final ProtocolCommand NEXTID = "NEXTID"::getBytes;
  static final ProtocolCommand MNEXTID = "MNEXTID"::getBytes;
  static final ProtocolCommand SNOWID = "SNOWID"::getBytes;

  public static void main(String[] args) {
    var config = DefaultJedisClientConfig.builder().password(System.getenv("LEAFD_PASSWORD"));
    try (var leafd = new Jedis(HostAndPort.from(args[0]), config.build())) {
      System.out.println("incr " + leafd.incr("order"));
      System.out.println("next " + id(leafd.sendCommand(NEXTID, "order")));
      System.out.println("snowflake " + id(leafd.sendCommand(SNOWID)));

      Pipeline pipeline = leafd.pipelined();
      for (int i = 0; i < 10; i++) {
        pipeline.sendCommand(MNEXTID, "order", "1000");
      }
      for (Object batch : pipeline.syncAndReturnAll()) {
        ((List<?>) batch).forEach(reply -> System.out.println("bulk " + id(reply)));
      }
    }
  }

  /** Large IDs come as text, the rest as integers. */
  static long id(Object reply) {
    return reply instanceof byte[] text ? Long.parseLong(new String(text)) : (Long) reply;
  }
}
