//! Runs etcd, kube-apiserver and kube-controller-manager.

use super::service::{Service, free_port};
use super::{AuditLog, LoopbackCertificate, Tuning};
use crate::api::{Access, Api};
use crate::lock;
use crate::scratch::Scratch;
use crate::tools::admission_policies_are_beta;
use anyhow::{Context, Result};
use rcgen::KeyPair;
use serde_json::json;
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Range;
use std::sync::Mutex;

/// The user in the sandbox's kubeconfig, and so the product's.
pub(super) const ADMIN: &str = "admin";
/// The user of a test's own requests. It and the next three have every right, and each has its own
/// name so that the audit log tells them apart.
pub(super) const TESTER: &str = "tester";
pub(super) const KRO: &str = "kro";
pub(super) const KUBELET: &str = "kubelet";
const CONTROLLERS: &str = "controller-manager";
const RIGHTLESS_USERS: Range<usize> = 0..100;

/// A user with no rights until a test grants some.
pub struct User {
    pub name: String,
    pub access: Access,
}

pub struct ControlPlane {
    controller_manager: Service,
    api_server: Service,
    _etcd: Service,
    api: Api,
    tokens: Tokens,
    unused_users: Mutex<Range<usize>>,
    scratch: Scratch,
}

/// Derives each user's token from one random secret, so that others on the machine cannot guess it.
struct Tokens(Access);

impl Tokens {
    fn access(&self, user: &str) -> Access {
        self.0.with_token(&format!("{user}-{}", self.0.token))
    }

    fn file(&self) -> String {
        let line =
            |user: &str, groups| format!("{},{user},{user}{groups}\n", self.access(user).token);
        let masters = [ADMIN, TESTER, KRO, KUBELET, CONTROLLERS];
        let masters = masters.map(|user| line(user, ",system:masters"));
        let rightless = RIGHTLESS_USERS.map(|number| line(&rightless_name(number), ""));
        masters.into_iter().chain(rightless).collect()
    }
}

fn rightless_name(number: usize) -> String {
    format!("user-{number}")
}

impl ControlPlane {
    /// Starts etcd and the API server. The controllers wait for
    /// [`start_controllers`](Self::start_controllers).
    pub fn start(tuning: Tuning) -> Result<Self> {
        let scratch = Scratch::new("cluster")?;
        let (etcd_port, port) = (free_port()?, free_port()?);
        let tls = LoopbackCertificate::generate()?;
        let tokens = Tokens(Access {
            server: format!("https://127.0.0.1:{port}"),
            authority: tls.authority.clone(),
            token: format!("{:032x}", fastrand::u128(..)),
        });
        write_files(&scratch, &tls, &tokens)?;
        let control_plane = Self {
            _etcd: start_etcd(&scratch, etcd_port, tuning)?,
            api_server: api_server(&scratch, port, etcd_port)?,
            controller_manager: controller_manager(&scratch)?,
            api: Api::new(&tokens.access(TESTER), TESTER)?,
            tokens,
            unused_users: Mutex::new(RIGHTLESS_USERS),
            scratch,
        };
        control_plane.resume_api_server()?;
        Ok(control_plane)
    }

    pub fn start_controllers(&self) -> Result<()> {
        // Their last duties before the cluster is usable: pods need the one, `admin` the other.
        let has_account = || self.answers("/api/v1/namespaces/default/serviceaccounts/default");
        let has_aggregated_roles = || {
            let role = self.api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/admin");
            matches!(role, Ok(Some(role)) if role.0["rules"].to_string().contains("secrets"))
        };
        self.controller_manager.start(|| has_account() && has_aggregated_roles())
    }

    /// Kills the API server. etcd keeps the objects.
    pub fn stop_api_server(&self) {
        self.api_server.stop();
    }

    pub fn resume_api_server(&self) -> Result<()> {
        self.api_server.start(|| self.answers("/readyz"))
    }

    /// Returns a user with no rights that nobody else has been given.
    pub fn new_user(&self) -> Result<User> {
        let number = lock(&self.unused_users).next().context("every user has been given out")?;
        let name = rightless_name(number);
        Ok(User { access: self.access(&name), name })
    }

    /// Opens a reader of the requests that are answered from now on.
    pub fn audit_log(&self) -> Result<AuditLog> {
        AuditLog::from_now(&self.scratch.path().join("audit.log"), self.api.clone())
    }

    pub(super) fn access(&self, user: &str) -> Access {
        self.tokens.access(user)
    }

    fn answers(&self, path: &str) -> bool {
        matches!(self.api.get(path), Ok(Some(_)))
    }
}

fn write_files(scratch: &Scratch, tls: &LoopbackCertificate, tokens: &Tokens) -> Result<()> {
    let account_key = KeyPair::generate()?;
    let audit_policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": ["system:apiserver"]},
            {"level": "None", "users": [CONTROLLERS, KRO, KUBELET], "verbs": ["get", "list", "watch"]},
            {"level": "Metadata"},
        ],
    });
    let files = [
        ("ca.crt", &tls.authority),
        ("tls.crt", &tls.certificate),
        ("tls.key", &tls.key),
        ("accounts.key", &account_key.serialize_pem()),
        ("accounts.pub", &account_key.public_key_pem()),
        ("tokens.csv", &tokens.file()),
        ("audit-policy.json", &audit_policy.to_string()),
        ("controllers.kubeconfig", &tokens.access(CONTROLLERS).kubeconfig()),
    ];
    files.into_iter().try_for_each(|(name, contents)| scratch.write(name, contents).map(drop))
}

fn start_etcd(scratch: &Scratch, port: u16, tuning: Tuning) -> Result<Service> {
    let clients = format!("http://127.0.0.1:{port}");
    let peers = format!("http://127.0.0.1:{}", free_port()?);
    let tuning = if tuning == Tuning::Fast { "--unsafe-no-fsync" } else { "" };
    let arguments = format!(
        "--data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients}
        --listen-peer-urls {peers} --initial-advertise-peer-urls {peers}
        --initial-cluster default={peers} {tuning}"
    );
    let etcd = Service::tool("etcd", scratch, &arguments)?;
    etcd.start(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())?;
    Ok(etcd)
}

fn api_server(scratch: &Scratch, port: u16, etcd_port: u16) -> Result<Service> {
    let beta_features = if admission_policies_are_beta() {
        "--feature-gates ValidatingAdmissionPolicy=true
        --runtime-config admissionregistration.k8s.io/v1beta1=true"
    } else {
        ""
    };
    // With aggregator routing, a webhook or APIService behind a Service with no endpoints fails
    // at once. Without it the server would dial the cluster IP, which is not on this machine.
    let arguments = format!(
        "--etcd-servers http://127.0.0.1:{etcd_port} --secure-port {port}
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none
        --tls-cert-file tls.crt --tls-private-key-file tls.key
        --token-auth-file tokens.csv --authorization-mode RBAC --allow-privileged
        --service-account-key-file accounts.pub --service-account-signing-key-file accounts.key
        --service-account-issuer https://kubernetes.default.svc
        --service-cluster-ip-range 10.96.0.0/16 --enable-aggregator-routing
        --audit-policy-file audit-policy.json --audit-log-path audit.log --audit-log-maxsize 100000
        {beta_features}"
    );
    Service::tool("kube-apiserver", scratch, &arguments)
}

fn controller_manager(scratch: &Scratch) -> Result<Service> {
    // The stand-in's node sends no heartbeats, so nothing may judge it by them.
    let arguments = "--kubeconfig controllers.kubeconfig --secure-port 0 --leader-elect=false
        --service-account-private-key-file accounts.key --root-ca-file ca.crt
        --controllers *,-node-lifecycle-controller --flex-volume-plugin-dir flexvolume
        --kube-api-qps 500 --kube-api-burst 1000";
    Service::tool("kube-controller-manager", scratch, arguments)
}
