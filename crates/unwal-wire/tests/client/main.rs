//! The client against scripted peers and real servers, which listen on a private socket or loopback.

mod auth;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod impostor;
mod mock;
mod query;
mod support;
mod tls;
