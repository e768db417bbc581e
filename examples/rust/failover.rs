//! Keep getting IDs with redis-rs while nodes fail. Usage: cargo run --example failover HOST:PORT...

use std::time::Duration;

use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};
use redis::{RedisConnectionInfo, RedisResult};

#[tokio::main(flavor = "current_thread")]
async fn main() -> RedisResult<()> {
    // A node with no passwords accepts any.
    let password = std::env::var("LEAFD_PASSWORD").unwrap_or_else(|_| "none".into());
    // redis-rs wants ROLE to answer "sentinel", which leafd does for a user of that name.
    let nodes = std::env::args().skip(1).map(|node| format!("redis://sentinel:{password}@{node}")).collect();
    let login = RedisConnectionInfo::default().set_username("default").set_password(password);
    let master = SentinelNodeConnectionInfo::default().set_redis_connection_info(login);
    let mut sentinel = SentinelClient::build(nodes, "leafd", Some(master), SentinelServerType::Master)?;

    loop {
        if let Err(error) = print_ids(&mut sentinel).await {
            eprintln!("{error}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// redis-rs asks for the master only when it connects, so any error means a new connection.
async fn print_ids(sentinel: &mut SentinelClient) -> RedisResult<()> {
    let mut leafd = sentinel.get_async_connection().await?;
    loop {
        println!("{}", redis::cmd("NEXTID").arg("order").query_async::<i64>(&mut leafd).await?);
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
