//! Parses the address to listen on, and binds a socket to it.

use std::net::{SocketAddr, TcpListener};

use crate::export::Ranks;
use crate::snapshot::Error;

/// Binds a socket to an address such as `9464`, `0.0.0.0:9464` or `[::1]:9464+{local_rank}`, and
/// returns it with the address that it got. `setting` is the method or variable that gave the
/// address, for errors.
pub(super) fn bind(
    setting: &str,
    address: &str,
    ranks: Ranks,
) -> Result<(TcpListener, SocketAddr), Error> {
    let filled = ranks.fill_in(address);
    let (host, port) = filled.rsplit_once(':').unwrap_or(("127.0.0.1", &filled));
    // The port may be a sum, such as `9464+3`.
    let add = |sum: u16, term: &str| sum.checked_add(term.parse().ok()?);
    let port = port.split('+').try_fold(0, add).filter(|_| !host.is_empty() && !host.contains('/'));
    let Some(port) = port else {
        let expected =
            "expected a port up to 65535, as in `9464`, `0.0.0.0:9464` or `9464+{local_rank}`";
        return Err(Error::config(setting, format!("cannot read {address:?}: {expected}")));
    };
    let whole = format!("{host}:{port}");
    let failed = |error| Error::io(format!("{setting}: cannot listen on {whole:?}"), error);
    let socket = TcpListener::bind(&whole).map_err(failed)?;
    let bound_address = socket.local_addr().map_err(failed)?;
    Ok((socket, bound_address))
}
