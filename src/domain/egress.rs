//! Which hosts and addresses a job may reach. These are pure rules; the service makes the connections.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
};

use super::{Code, Refusal};

/// `host`, which stands for ports 80 and 443, or `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    host: String,
    port: Option<u16>,
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
            _ => (text, None),
        };
        let port = port.map(|port| port.parse::<u16>().ok().filter(|port| *port > 0));
        match (normal_host(host), port) {
            (Some(host), None | Some(Some(_))) => Ok(Self { host, port: port.flatten() }),
            _ => Err(format!("`{text}` is not `host` or `host:port`")),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(out, "[{}]", self.host)?
        } else {
            out.write_str(&self.host)?
        }
        self.port.map_or(Ok(()), |port| write!(out, ":{port}"))
    }
}

fn normal_host(host: &str) -> Option<String> {
    if let Ok(address) = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
        return Some(address.to_canonical().to_string());
    }
    let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    (!host.is_empty() && host.len() <= 253 && host.chars().all(allowed)).then_some(host)
}

impl Destination {
    pub fn new(host: &str, port: u16) -> Option<Self> {
        Some(Self { host: normal_host(host)?, port: Some(port) })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.host == other.host
            && (self.port == other.port || self.port.is_none() && matches!(other.port, Some(80 | 443)))
    }
}

/// The operator's list.
#[derive(Clone, Debug, Default)]
pub struct AllowList(pub Vec<Destination>);

impl AllowList {
    /// What a job that asks for `hosts` may reach. A bare host gets every port that the operator listed for it.
    pub fn grant(&self, hosts: &[String]) -> Result<Vec<Destination>, Refusal> {
        let mut granted = Vec::new();
        for host in hosts {
            let asked: Destination = host.parse().map_err(|why| Refusal::invalid(format!("`network`: {why}.")))?;
            let before = granted.len();
            match asked.port {
                None => granted.extend(self.0.iter().filter(|listed| listed.host == asked.host).cloned()),
                Some(_) => granted.extend(self.0.iter().any(|listed| listed.covers(&asked)).then_some(asked)),
            }
            if granted.len() == before {
                return Err(Code::Forbidden.refuse(format!("`network`: `{host}` is not in TALLYBOX_EGRESS_ALLOW.")));
            }
        }
        Ok(granted)
    }

    /// Whether to connect to an address that an allowed name resolved to. An address that is not public needs the
    /// operator to have listed that very address and port.
    pub fn permits(&self, address: SocketAddr) -> bool {
        let listed = Destination::new(&address.ip().to_string(), address.port());
        is_public(address.ip()) || listed.is_some_and(|listed| self.0.contains(&listed))
    }
}

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => !matches!(
            v4.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 168, ..]
                | [192, 0, 0 | 2, _]
                | [192, 88, 99, _]
                | [198, 18 | 19, ..]
                | [198, 51, 100, _]
                | [203, 0, 113, _]
        ),
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 carries an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(Ipv4Addr::from(v6.to_bits() as u32).into()),
            // Teredo and protocol assignments, documentation, and 6to4.
            [0x2001, 0..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(entries: &[&str]) -> AllowList {
        AllowList(entries.iter().map(|entry| entry.parse().unwrap()).collect())
    }

    #[test]
    fn private_loopback_and_link_local_addresses_are_not_public_in_any_spelling() {
        let hidden = "0.0.0.0 10.1.2.3 127.9.9.9 100.64.0.1 169.254.1.1 172.31.0.1 192.168.0.1 224.0.0.1 255.255.255.255 \
                      :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1";
        for address in hidden.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["93.184.216.34", "172.32.0.1", "2606:4700::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_private_address_needs_that_very_address_and_port() {
        let list = list(&["10.0.0.5:8443", "10.0.0.6", "localhost:9000"]);
        assert!(list.permits("10.0.0.5:8443".parse().unwrap()));
        for address in ["10.0.0.5:443", "10.0.0.6:443", "127.0.0.1:9000"] {
            assert!(!list.permits(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_job_is_granted_only_what_the_operator_listed() {
        let list = list(&["API.example.org", "db.example.org:8443"]);
        let grant = |host: &str| list.grant(&[host.into()]).map(|granted| granted[0].to_string());
        assert_eq!(grant("api.example.org.:443").unwrap(), "api.example.org:443");
        assert_eq!(grant("db.example.org").unwrap(), "db.example.org:8443");
        for host in ["api.example.org:22", "x.api.example.org", "db.example.org:443"] {
            assert_eq!(grant(host).unwrap_err().code, Code::Forbidden, "{host}");
        }
    }
}
