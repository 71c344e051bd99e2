//! Tests that `NO_PROXY` is read as Go reads it.

use slipway_policy::kubernetes::proxy::for_server;

#[test]
fn no_proxy_is_read_as_go_reads_it() {
    for (host, no_proxy, is_proxied) in [
        ("api.example.com", "", true),
        ("api.example.com", "other.com,", true),
        ("api.example.com", "*", false),
        ("api.example.com", "a.b, EXAMPLE.com", false),
        ("api.example.com", "*.example.com", false),
        ("example.com", ".example.com", true),
        ("badexample.com", "example.com", true),
        ("api.example.com", "example.com:443", false),
        ("api.example.com", "example.com:80", true),
        ("10.1.2.3", "10.0.0.0/8", false),
        ("10.1.2.3", "2.3", true),
        ("[2001:db8::1]", "2001:db8::1", false),
        ("localhost", "", false),
        ("127.0.0.2", "", false),
        ("[::1]", "", false),
    ] {
        let expected = is_proxied.then(|| "http://proxy:3128".to_owned());
        assert_eq!(for_server(host, 443, "proxy:3128", no_proxy), expected, "{host} {no_proxy}");
    }
}
