//! Get IDs with redis-rs. Usage: cargo run --example ids HOST:PORT

use redis::TypedCommands;

fn main() -> redis::RedisResult<()> {
    let address = std::env::args().nth(1).expect("usage: ids HOST:PORT");
    let login = std::env::var("LEAFD_PASSWORD").map(|password| format!(":{password}@")).unwrap_or_default();
    let mut leafd = redis::Client::open(format!("redis://{login}{address}"))?.get_connection()?;

    println!("incr {}", leafd.incr("order", 1)?);
    println!("next {}", redis::cmd("NEXTID").arg("order").query::<i64>(&mut leafd)?);
    println!("snowflake {}", redis::cmd("SNOWID").query::<i64>(&mut leafd)?);

    let mut pipeline = redis::pipe();
    for _ in 0..10 {
        pipeline.cmd("MNEXTID").arg("order").arg(1000);
    }
    for id in pipeline.query::<Vec<Vec<i64>>>(&mut leafd)?.concat() {
        println!("bulk {id}");
    }
    Ok(())
}
