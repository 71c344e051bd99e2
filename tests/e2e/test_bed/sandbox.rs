//! Tests the sandbox's users, audit log, restarts and clean-up.

use slipway_tests::api::Access;
use slipway_tests::harness::*;
use slipway_tests::process::Process;
use slipway_tests::scratch::Scratch;
use slipway_tests::wait::WAIT_TIMEOUT;
use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::path::Path;

#[test]
fn users_and_service_accounts_have_only_the_rights_granted() {
    let t = Case::new("rights");
    t.create_namespace();
    let user = t.control_plane().new_user().or_fail();
    let account = t.access_as("ServiceAccount/default");
    let list_secrets = |access: &Access| {
        t.program("kubectl").args(&["get", "secrets", "-n", "$NS"]).access(access).run()
    };
    list_secrets(&user.access).exits(1).says("Forbidden");

    let grant = ["create", "rolebinding", "admin", "-n", "$NS", "--clusterrole=admin", "--user"];
    t.program("kubectl").args(&grant).args(&[&user.name]).run().succeeds();

    eventually("the grant holds", || list_secrets(&user.access).status.success());
    list_secrets(&account).exits(1).says("system:serviceaccount:$NS:default");
}

#[test]
fn the_audit_log_tells_who_wrote_what() {
    let t = Case::new("audit");
    t.create_namespace();
    t.take_audit();

    t.kubectl(&["create", "secret", "generic", "s", "-n", "$NS", "--dry-run=server"]).succeeds();
    t.kubectl(&["create", "secret", "generic", "s", "-n", "$NS"]).succeeds();
    t.delete("Secret/s");

    let audit = t.take_audit();
    let writes = audit.iter().filter(|entry| entry.is_write() && entry.resource == "secrets");
    let writes: Vec<_> = writes.map(|entry| (&*entry.user, &*entry.verb, entry.status)).collect();
    assert_eq!(writes, [("admin", "create", 201), ("tester", "delete", 200)]);
}

#[test]
#[ignore = "is slow, so .ci/run runs it"]
fn restarted_servers_keep_their_state() {
    let t = Case::private("restart");
    t.create_namespace();
    t.temporal(&["workflow", "start", "-t", "idle", "--type", "Idle", "-w", "$STACK"]).succeeds();

    t.control_plane().stop_api_server();
    t.sandbox().temporal.stop().or_fail();
    assert!(t.api().get("/readyz").is_err());
    t.control_plane().resume_api_server().or_fail();
    t.sandbox().temporal.resume().or_fail();

    t.temporal(&["workflow", "describe", "-w", "$STACK"]).succeeds().says("Idle");
    t.apply("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: '$IMAGE'}]}}");
    t.await_object("Pod/p", |pod| pod.at("/status/phase") == "Running");
}

/// Runs itself as the process to be killed. Its child holds a socket, which closes at its death.
#[test]
fn nothing_outlives_a_killed_test_process() {
    const WITNESS: &str = "SLIPWAY_TEST_WITNESS";
    if let Ok(address) = std::env::var(WITNESS) {
        return hold_a_stopped_child(TcpStream::connect(address).unwrap());
    }
    let t = Case::new("killed");
    let witness = TcpListener::bind("127.0.0.1:0").unwrap();
    let itself = t.program(std::env::current_exe().unwrap());
    let itself = itself.env(WITNESS, witness.local_addr().unwrap().to_string());
    let victim = itself.args(&["nothing_outlives_a_killed_test_process", "--nocapture"]).spawn();
    let line = victim.await_line("holding ");
    let folder = Path::new(line.split_once("holding ").unwrap().1);
    let (mut child, _) = witness.accept().unwrap();
    child.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();

    victim.kill();

    assert_eq!(child.read(&mut [0]).unwrap(), 0);
    eventually("the folder is gone", || !folder.exists());
}

fn hold_a_stopped_child(socket: TcpStream) {
    let scratch = Scratch::new("victim").or_fail();
    let mut sleep = scratch.command("sleep").or_fail();
    let mut child = Process::spawn(sleep.arg("600").stdout(OwnedFd::from(socket))).or_fail();
    child.signal(Signal::STOP).or_fail();
    println!("holding {}", scratch.path().display());
    child.wait().or_fail();
}
