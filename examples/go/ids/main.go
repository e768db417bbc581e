// Get IDs with go-redis. Usage: ids HOST:PORT
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"
)

func main() {
	ctx := context.Background()
	leafd := redis.NewClient(&redis.Options{Addr: os.Args[1], Password: os.Getenv("LEAFD_PASSWORD")})

	fmt.Println("incr", must(leafd.Incr(ctx, "order").Result()))
	fmt.Println("next", must(leafd.Do(ctx, "NEXTID", "order").Int64()))
	fmt.Println("snowflake", must(leafd.Do(ctx, "SNOWID").Int64()))

	pipeline := leafd.Pipeline()
	for range 10 {
		pipeline.Do(ctx, "MNEXTID", "order", 1000)
	}
	for _, batch := range must(pipeline.Exec(ctx)) {
		for _, id := range must(batch.(*redis.Cmd).Int64Slice()) {
			fmt.Println("bulk", id)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
