//! A port that can go dead and come back.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::super::{RUNTIME, wait_for};
use super::server::Server;

pub struct Listener {
    /// Bound but never listening, so that no other test takes the port while it is dead.
    reserved: TcpSocket,
    server: Arc<Server>,
    serving: Mutex<Option<(CancellationToken, JoinHandle<()>)>>,
}

impl Listener {
    pub fn start(host: &str, server: Arc<Server>) -> Self {
        let reserved = bind(SocketAddr::new(host.parse().unwrap(), 0)).unwrap();
        let listener = Self { reserved, server, serving: <_>::default() };
        listener.open();
        listener
    }

    pub fn address(&self) -> SocketAddr {
        self.reserved.local_addr().unwrap()
    }

    pub fn open(&self) {
        self.serving.lock().unwrap().get_or_insert_with(|| {
            let _runtime = RUNTIME.enter();
            // A child that another test is starting holds the old socket for a moment.
            let socket = wait_for("the port", || bind(self.address()).ok()?.listen(1024).ok());
            let stop = CancellationToken::new();
            (stop.clone(), tokio::spawn(serve(socket, self.server.clone(), stop)))
        });
    }

    pub fn close(&self) {
        if let Some((stop, task)) = self.serving.lock().unwrap().take() {
            stop.cancel();
            RUNTIME.block_on(task).unwrap();
        }
    }
}

fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

async fn serve(socket: TcpListener, server: Arc<Server>, stop: CancellationToken) {
    let mut connections = JoinSet::new();
    while let Some(accepted) = stop.run_until_cancelled(socket.accept()).await {
        let Ok((stream, _)) = accepted else { continue };
        let _ = stream.set_nodelay(true);
        let server = server.clone();
        let service = service_fn(move |request| server.clone().handle(request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
    drop(socket);
    connections.shutdown().await;
}
