//! The server's side, with psql and a raw client, on a private socket or loopback.

mod credentials;
mod limits;
mod opening;
mod passwords;
mod raw;
mod session;
mod socket;
mod support;
mod tls;
