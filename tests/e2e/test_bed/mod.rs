//! Tests of the test bed itself, and of what Slipway assumes about the API server.

mod api_server;
mod kro;
mod kubelet;
mod proxies;
mod sandbox;
