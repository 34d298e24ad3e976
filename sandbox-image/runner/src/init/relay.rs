//! Carries the connections that programs make to Steward, each on a channel. It reads none of them.

use std::io;
use std::time::Duration;

use crate::stream::call::{PROXY_ADDRESS, Purpose, SSH_AGENT_SOCKET, Service, TOOLS_SOCKET};
use crate::stream::mux::{Channel, MAX_OPEN_CHANNELS, Mux};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;

/// More wait their turn. The rest of the channels are the call's own, or on their way out.
const MAX_CONNECTIONS: usize = MAX_OPEN_CHANNELS - 12;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

type Connection = (Service, Box<dyn Socket>);

pub struct Relay {
    proxy: TcpListener,
    tools: UnixListener,
    ssh_agent: UnixListener,
    open: JoinSet<()>,
}

impl Relay {
    pub async fn listen() -> io::Result<Self> {
        Ok(Self {
            proxy: TcpListener::bind(PROXY_ADDRESS).await?,
            tools: UnixListener::bind(TOOLS_SOCKET)?,
            ssh_agent: UnixListener::bind(SSH_AGENT_SOCKET)?,
            open: JoinSet::new(),
        })
    }

    /// Safe to cancel.
    pub async fn accept(&mut self) -> Connection {
        loop {
            while self.open.len() >= MAX_CONNECTIONS {
                self.open.join_next().await;
            }
            let accepted = tokio::select! {
                accepted = self.proxy.accept() => accepted.and_then(|(socket, _)| {
                    socket.set_nodelay(true)?;
                    Ok((Service::Proxy, Box::new(socket) as _))
                }),
                accepted = self.tools.accept() => {
                    accepted.map(|(socket, _)| (Service::Tools, Box::new(socket) as _))
                }
                accepted = self.ssh_agent.accept() => {
                    accepted.map(|(socket, _)| (Service::SshAgent, Box::new(socket) as _))
                }
            };
            match accepted {
                Ok(connection) => return connection,
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    pub fn carry(&mut self, (service, socket): Connection, mux: &mut Mux) {
        if let Ok(channel) = mux.open(Purpose::Connection(service)) {
            self.open.spawn(both_ways(socket, channel));
        }
    }
}

/// Returns once Steward has let go of the channel too, so that it no longer counts there.
pub async fn both_ways(socket: Box<dyn Socket>, Channel { mut sender, mut receiver }: Channel) {
    let (from_program, mut to_program) = tokio::io::split(socket);
    let (ended, abandoned) = (receiver.ended(), sender.abandoned());
    let outward = abandoned
        .run_until_cancelled(async move { super::forward(from_program, &mut sender).await });
    let inward = async {
        while let Ok(Some(data)) = receiver.recv().await {
            if to_program.write_all(&data).await.is_err() {
                break;
            }
        }
        drop(receiver);
        to_program.shutdown().await
    };
    let _ = tokio::join!(outward, inward, ended.cancelled(), abandoned.cancelled());
}
