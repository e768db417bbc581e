import org.springframework.data.redis.connection.RedisNode;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.support.atomic.RedisAtomicLong;

/** Get IDs with Spring Data Redis. Usage: SpringIds HOST:PORT */
class SpringIds {
  public static void main(String[] args) {
    var node = RedisNode.fromString(args[0]);
    var config = new RedisStandaloneConfiguration(node.getRequiredHost(), node.getRequiredPort());
    config.setPassword(System.getenv("LEAFD_PASSWORD"));
    var factory = new LettuceConnectionFactory(config);
    factory.start();
    // A plain RedisTemplate would send Java-serialized keys, which are not valid tags.
    var leafd = new StringRedisTemplate(factory);

    System.out.println("incr " + new RedisAtomicLong("order", factory).incrementAndGet());
    System.out.println("next " + leafd.opsForValue().increment("order"));
    RedisCallback<byte[]> snowid = connection -> (byte[]) connection.execute("SNOWID");
    System.out.println("snowflake " + Long.parseLong(new String(leafd.execute(snowid))));

    RedisCallback<Object> reserve =
        connection -> {
          for (int i = 0; i < 10; i++) {
            connection.stringCommands().incrBy("order".getBytes(), 1000);
          }
          return null;
        };
    // INCRBY answers with the last of the consecutive IDs that it reserved.
    for (Object last : leafd.executePipelined(reserve)) {
      for (long id = (Long) last - 999; id <= (Long) last; id++) {
        System.out.println("bulk " + id);
      }
    }
    factory.destroy();
  }
}
