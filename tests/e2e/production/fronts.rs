//! What production puts between Slipway and its servers: TLS, an API key check, an HTTP proxy.

use anyhow::{Result, ensure};
use axum::body::Body;
use http::{Request, Response, header};
use hyper::body::Incoming;
use hyper::{client, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use slipway_tests::harness::OrFail;
use slipway_tests::proxy::LoopbackServer;
use slipway_tests::sandbox::LoopbackCertificate;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

fn each_connection<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> LoopbackServer
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let server = LoopbackServer::start(|listener| async move {
        while let Ok((client, _)) = listener.accept().await {
            let _ = client.set_nodelay(true);
            tokio::spawn(serve(client));
        }
    });
    server.or_fail()
}

/// Ends TLS. With `clients`, only a certificate from that authority gets through.
fn acceptor(own: &LoopbackCertificate, clients: Option<&str>) -> Result<TlsAcceptor> {
    #[expect(deprecated, reason = "ring is the workspace's one TLS provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = match clients {
        Some(authority) => {
            let mut roots = RootCertStore::empty();
            roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let builder =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let mut config = builder.with_client_cert_verifier(verifier).with_single_cert(
        vec![CertificateDer::from_pem_slice(own.certificate.as_bytes())?],
        PrivateKeyDer::from_pem_slice(own.key.as_bytes())?,
    )?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

pub fn tls(upstream: String, own: &LoopbackCertificate, clients: Option<&str>) -> LoopbackServer {
    let acceptor = acceptor(own, clients).or_fail();
    each_connection(move |client| {
        let (accepted, upstream) = (acceptor.accept(client), connect(upstream.clone()));
        async move {
            copy_bidirectional(&mut accepted.await?, &mut upstream.await?).await?;
            Ok(())
        }
    })
}

/// Passes on only the gRPC calls that bear the key.
pub fn api_key(upstream: String, key: &'static str) -> LoopbackServer {
    let bearer = format!("Bearer {key}");
    let has_key = move |call: &Request<Incoming>| {
        call.headers().get(header::AUTHORIZATION).is_some_and(|it| *it == bearer)
    };
    each_connection(move |client| relay_calls(client, upstream.clone(), has_key.clone(), None))
}

/// Passes on every gRPC call, and notes its path.
pub fn call_log(upstream: String) -> (LoopbackServer, Arc<Mutex<Vec<String>>>) {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let noted = calls.clone();
    let note = move |call: &Request<Incoming>| {
        noted.lock().expect("no holder panics").push(call.uri().path().to_owned());
        true
    };
    let relay = move |client| relay_calls(client, upstream.clone(), note.clone(), None);
    (each_connection(relay), calls)
}

/// Is given the path of a call. It may block.
type Hold = Arc<dyn Fn(&str) + Send + Sync>;

/// Passes on every gRPC call, and its answer once `hold` has returned.
pub fn delay(upstream: String, hold: impl Fn(&str) + Send + Sync + 'static) -> LoopbackServer {
    let hold: Hold = Arc::new(hold);
    each_connection(move |client| {
        relay_calls(client, upstream.clone(), |_| true, Some(hold.clone()))
    })
}

async fn relay_calls(
    client: TcpStream,
    upstream: String,
    admits: impl Fn(&Request<Incoming>) -> bool,
    hold: Option<Hold>,
) -> Result<()> {
    let upstream = TokioIo::new(connect(upstream).await?);
    let (sender, connection) =
        client::conn::http2::handshake(TokioExecutor::new(), upstream).await?;
    tokio::spawn(connection);
    let relay = service_fn(move |call: Request<Incoming>| {
        let is_admitted = admits(&call);
        let (mut sender, hold, path) = (sender.clone(), hold.clone(), call.uri().path().to_owned());
        async move {
            if is_admitted {
                let answer = sender.send_request(call).await?;
                if let Some(hold) = hold {
                    tokio::task::spawn_blocking(move || hold(&path)).await?;
                }
                return anyhow::Ok(answer.map(Body::new));
            }
            let refusal = Response::builder().header(header::CONTENT_TYPE, "application/grpc");
            let refusal = refusal.header("grpc-status", 16).header("grpc-message", "bad-api-key");
            Ok(refusal.body(Body::empty())?)
        }
    });
    let server = server::conn::http2::Builder::new(TokioExecutor::new());
    Ok(server.serve_connection(TokioIo::new(client), relay).await?)
}

/// An HTTP proxy that leads every tunnel to one address, and counts them.
pub fn tunnel(upstream: String) -> (LoopbackServer, Arc<AtomicUsize>) {
    let tunnels = Arc::new(AtomicUsize::new(0));
    let counted = tunnels.clone();
    let server = each_connection(move |client| {
        let (upstream, tunnels) = (upstream.clone(), counted.clone());
        async move {
            let (mut client, mut head) = (BufReader::new(client), String::new());
            while client.read_line(&mut head).await? > "\r\n".len() {}
            ensure!(head.starts_with("CONNECT "), "{head}");
            tunnels.fetch_add(1, Ordering::Relaxed);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut client, &mut connect(upstream).await?).await?;
            Ok(())
        }
    });
    (server, tunnels)
}

async fn connect(address: String) -> Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
