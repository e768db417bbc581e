//! The real binary over HTTP, through curl, promtool and headless Chromium.

mod access;
mod alerts;
mod browser;
mod curl;
mod dashboard;
mod health;
mod kinds;
mod leaf;
mod limits;
mod lists;
mod metrics;
mod routes;
