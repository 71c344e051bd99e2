//! Temporal over mTLS, and with an API key. The real server stands behind each front.

use super::{CONFIG_MAP, fronts};
use slipway_tests::harness::*;
use slipway_tests::sandbox::LoopbackCertificate;

const KEY: &str = "the-api-key";

#[test]
fn a_worker_and_a_client_reach_temporal_over_mtls() {
    let t = Case::new("mtls");
    let [server, client] = [(); 2].map(|()| LoopbackCertificate::generate().or_fail());
    let upstream = t.sandbox().temporal.address.clone();
    let front = fronts::tls(upstream, &server, Some(&client.authority));
    let (address, authority) = (front.address.to_string(), t.file("ca.pem", &server.authority));
    let _worker = t.worker_with(|worker| {
        worker
            .env("TEMPORAL_ADDRESS", &address)
            .env("TEMPORAL_TLS_SERVER_CA_CERT_DATA", &server.authority)
            .env("TEMPORAL_TLS_CLIENT_CERT_DATA", &client.certificate)
            .env("TEMPORAL_TLS_CLIENT_KEY_DATA", &client.key)
    });
    let (certificate, key) =
        (t.file("tls.crt", &client.certificate), t.file("tls.key", &client.key));
    let profiles = format!(
        "[profile.prod]\naddress = {address:?}\n[profile.prod.tls]\n\
         server_ca_cert_path = {authority:?}\n\
         client_cert_path = {certificate:?}\nclient_key_path = {key:?}\n"
    );
    t.file("temporalio/temporal.toml", &profiles);
    let deploy = t.with_manifest("deploy", CONFIG_MAP, &[]).without_env("TEMPORAL_ADDRESS");
    deploy.env("TEMPORAL_PROFILE", "prod").args(&["--detach"]).run().succeeds();
    t.await_object("ConfigMap/default/$STACK", |_| true);

    let anonymous = t.command(&["doctor"]).env("TEMPORAL_ADDRESS", &address);
    let anonymous = anonymous.env("TEMPORAL_TLS_SERVER_CA_CERT_PATH", &authority);
    anonymous.run().exits(1).says("failed   temporal");
}

#[test]
fn a_worker_and_a_client_reach_temporal_with_an_api_key() {
    let t = Case::new("api-key");
    let server = LoopbackCertificate::generate().or_fail();
    let guard = fronts::api_key(t.sandbox().temporal.address.clone(), KEY);
    let front = fronts::tls(guard.address.to_string(), &server, None);
    let address = front.address.to_string();
    fn keyed<'a>(command: Invocation<'a>, address: &str, ca: &str, key: &str) -> Invocation<'a> {
        command
            .env("TEMPORAL_ADDRESS", address)
            .env("TEMPORAL_TLS_SERVER_CA_CERT_DATA", ca)
            .env("TEMPORAL_API_KEY", key)
    }
    let worker = t.worker_with(|worker| {
        keyed(worker, &address, &server.authority, KEY).env("SLIPWAY_LOG", "debug")
    });
    let deploy =
        |key| keyed(t.with_manifest("deploy", CONFIG_MAP, &[]), &address, &server.authority, key);
    deploy("a-stolen-key").run().exits(1).says("bad-api-key").never_says("a-stolen-key");
    assert!(!t.exists("ConfigMap/default/$STACK"));
    deploy(KEY).run().succeeds().never_says(KEY);
    assert!(!worker.output().contains(KEY));
}
