//! leafd: an ID server that speaks the Redis protocol. `docs/architecture.md` is the map.

pub mod decimal;
pub mod fault;
pub mod gateway;
pub mod host;
pub mod http;
pub mod ids;
pub mod import;
pub mod local;
pub mod registry;
pub mod resp;
pub mod server;
pub mod service;
pub mod settings;
pub mod store;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
