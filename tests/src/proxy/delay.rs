//! A proxy that imitates a distant cluster: bytes arrive late, but at full bandwidth. TLS passes
//! through untouched.

use super::LoopbackServer;
use crate::api::Access;
use anyhow::Result;
use bytes::BytesMut;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

pub struct DelayProxy {
    /// Access as the same user, by way of the proxy.
    pub access: Access,
    _server: LoopbackServer,
}

impl DelayProxy {
    pub fn start(upstream: &Access, round_trip: Duration) -> Result<Self> {
        let target: SocketAddr = upstream.server.trim_start_matches("https://").parse()?;
        let server = LoopbackServer::start(|listener| async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(connect(client, target, round_trip));
            }
        })?;
        Ok(Self {
            access: upstream.with_server(format!("https://{}", server.address)),
            _server: server,
        })
    }
}

async fn connect(client: TcpStream, target: SocketAddr, round_trip: Duration) -> io::Result<()> {
    // TCP's own handshake would have cost this much.
    sleep(round_trip).await;
    let server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let one_way = round_trip / 2;
    tokio::try_join!(
        relay(from_client, to_server, one_way),
        relay(from_server, to_client, one_way)
    )?;
    Ok(())
}

/// Copies bytes with a delay. It reads on while earlier bytes wait, so that delays do not add up.
async fn relay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> io::Result<()> {
    let (departures, mut in_flight) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(64 * 1024);
            let is_open = from.read_buf(&mut buffer).await.is_ok_and(|count| count > 0);
            if !is_open || departures.send((Instant::now() + delay, buffer.split())).is_err() {
                return Ok(());
            }
        }
    };
    let write = async move {
        while let Some((arrival, bytes)) = in_flight.recv().await {
            sleep_until(arrival).await;
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
