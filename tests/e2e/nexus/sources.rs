//! What a tenant can make the worker read.

use super::*;
use axum::Router;
use http::{HeaderMap, StatusCode};
use slipway_tests::proxy::LoopbackServer;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
#[ignore = "needs Temporal's Python SDK in .tools/python"]
fn a_tenant_has_its_own_sources_and_none_of_the_workers_logins() {
    let t = Case::new("tenant-sources");
    let (plain, trusted) = (Tenant::new(&t, "a"), Tenant::new(&t, "b"));
    let logins = Arc::new(AtomicUsize::new(0));
    let seen = logins.clone();
    let routes = Router::new().fallback(async move |headers: HeaderMap| {
        seen.fetch_add(headers.contains_key("authorization").into(), SeqCst);
        (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"test\"")])
    });
    let server = LoopbackServer::start(|it| axum::serve(it, routes).into_future()).or_fail();
    let host = server.address;
    t.file(".netrc", "machine 127.0.0.1 login worker password secret");
    t.file(
        ".docker/config.json",
        &json!({"auths": {host.to_string(): {"auth": "d29ya2VyOnNlY3JldA=="}}}).to_string(),
    );
    let repository = json!({"name": "own", "url": format!("http://{host}/charts"), "username": "worker", "password": "secret"});
    t.file("helm/repositories.yaml", &json!({"repositories": [repository]}).to_string());
    let manifest = config_map("web", "1")["documents"][0].to_string();
    let (workers, own) = (t.file("worker/a.yaml", &manifest), t.file("tenant/a.yaml", &manifest));

    let folder = t.folder().display();
    let sources = format!(
        "sources = {{ roots = ['{folder}/tenant'], urls = ['http://{host}', 'oci://{host}'] }}\n"
    );
    let settings = format!(
        "profiles.long-infra.attempts = 1\n[sources]\nroots = ['{folder}/worker']\nsops = true\n{}{sources}{}{sources}logins = true\n",
        plain.settings(),
        trusted.settings()
    );
    let _worker = t.worker_with(|worker| serving(worker, &[&plain, &trusted], &settings));
    let _callers = [&plain, &trusted].map(|tenant| tenant.caller().spawn());

    let plan = |source: Value| json!({"stack": "web", "source": source});
    plain.result("Plan", plan(json!({"path": own})));
    assert_eq!(plain.call("Deploy", plan(json!({"path": workers})))["type"], "NotAllowed");
    let batch = json!({"stacks": [{"name": "web", "files": [workers]}]});
    assert_eq!(plain.call("Batch", batch)["type"], "NotAllowed");
    for source in [
        json!({"git": {"url": format!("http://{host}/app.git")}, "path": "."}),
        json!({"oci": format!("oci://{host}/app:1")}),
        json!({"chart": {"ref": format!("http://{host}/charts/app")}}),
    ] {
        let shared =
            json!({"stacks": [{"name": "a", "source": source}, {"name": "b", "source": source}]});
        let calls = [("Plan", plan(source.clone())), ("Batch", shared)];
        for outcome in plain.call_all(&calls) {
            assert!(
                outcome["report"]["error"].to_string().contains(&host.to_string()),
                "{outcome:#}"
            );
        }
        assert_eq!(logins.load(SeqCst), 0, "{source}");
        trusted.call_all(&calls);
        assert_ne!(logins.swap(0, SeqCst), 0, "{source}");
    }
}
