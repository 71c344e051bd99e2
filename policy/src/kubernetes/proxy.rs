//! Chooses the HTTP proxy for a server from the environment, by kubectl's rules.

use ipnet::IpNet;
use std::net::IpAddr;

/// Returns the proxy's URL, or `None` to connect directly. `proxy` is the value of `HTTPS_PROXY` or
/// `HTTP_PROXY`, and `no_proxy` that of `NO_PROXY`.
pub fn for_server(host: &str, port: u16, proxy: &str, no_proxy: &str) -> Option<String> {
    let host = host.trim_matches(['[', ']']).to_lowercase();
    let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    let mut entries = no_proxy.split(',').map(|entry| entry.trim().to_lowercase());
    if proxy.is_empty() || is_local || entries.any(|entry| covers(&entry, &host, port)) {
        return None;
    }
    Some(if proxy.contains("://") { proxy.to_owned() } else { format!("http://{proxy}") })
}

fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|ip| network.contains(&ip));
    }
    let name = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err()) {
        Some((name, own)) if own.parse() == Ok(port) => name.trim_matches(['[', ']']),
        Some(_) => return false,
        None => entry,
    };
    match name.trim_start_matches('*') {
        "" => name == "*",
        name if address.is_some() => name.parse().ok() == address,
        suffix if suffix.starts_with('.') => host.ends_with(suffix),
        domain => host == domain || host.ends_with(&format!(".{domain}")),
    }
}
