"""Get IDs with redis-py. Usage: ids.py HOST:PORT"""

import os
import sys

import redis

host, port = sys.argv[1].split(":")
leafd = redis.Redis(host, int(port), password=os.environ.get("LEAFD_PASSWORD"))

print("incr", leafd.incr("order"))
print("next", leafd.execute_command("NEXTID", "order"))
print("snowflake", int(leafd.execute_command("SNOWID")))

pipeline = leafd.pipeline()
for _ in range(10):
    pipeline.execute_command("MNEXTID", "order", 1000)
for batch in pipeline.execute():
    print("bulk", *map(int, batch))
