//! Many two-way channels over one byte stream, each with its own flow control.
//!
//! The other end is not trusted: whatever it sends, memory here stays bounded, and a breach of the
//! rules ends the whole stream.

mod stream;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::codec::FramedRead;
use tokio_util::sync::CancellationToken;

use super::call::Purpose;
use super::frame::{self, Body, Frame, MAX_DATA, violation};

/// Bytes that may be on their way on one channel before its reader catches up.
const WINDOW: usize = 1024 * 1024;
pub const MAX_OPEN_CHANNELS: usize = 64;
const MAX_CHANNEL_NUMBER: u32 = 200_000;
const MAX_QUEUED_DATA_FRAMES: usize = 4;

/// Each side numbers its channels from here in steps of two, so the numbers never collide.
#[derive(Clone, Copy)]
pub enum Side {
    Steward = 1,
    Runner = 2,
}

pub struct Mux {
    shared: Arc<Shared>,
    next_number: u32,
    opened_by_peer: mpsc::Receiver<(Purpose, Channel)>,
}

pub struct Channel {
    pub sender: Sender,
    pub receiver: Receiver,
}

/// Dropping it ends the data in this direction.
pub struct Sender {
    number: u32,
    lane: Arc<Lane>,
    shared: Arc<Shared>,
}

/// Dropping it makes the other end's sends fail.
pub struct Receiver {
    number: u32,
    lane: Arc<Lane>,
    shared: Arc<Shared>,
}

type Queued = (Frame, Option<OwnedSemaphorePermit>);

struct Shared {
    /// `None` once the stream has ended.
    lanes: Mutex<Option<HashMap<u32, Arc<Lane>>>>,
    queue: mpsc::UnboundedSender<Queued>,
    queue_room: Arc<Semaphore>,
}

struct Lane {
    credit: Semaphore,
    inbound: Mutex<Inbound>,
    arrived: Notify,
    ended: CancellationToken,
    abandoned: CancellationToken,
}

#[derive(Default)]
struct Inbound {
    unread: BytesMut,
    /// Read, but not yet credited to the sender.
    owed: usize,
    ended: bool,
    broken: bool,
    halves_dropped: u8,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn broken() -> io::Error {
    io::ErrorKind::BrokenPipe.into()
}

impl Mux {
    /// The future moves the bytes. It ends with the stream; dropping it closes the stream.
    pub fn new(
        side: Side,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
    ) -> (Self, impl Future<Output = io::Result<()>>) {
        let (queue, queued) = mpsc::unbounded_channel();
        let (opened, opened_by_peer) = mpsc::channel(MAX_OPEN_CHANNELS);
        let shared = Arc::new(Shared {
            lanes: Mutex::new(Some(HashMap::new())),
            queue,
            queue_room: Arc::new(Semaphore::new(MAX_QUEUED_DATA_FRAMES)),
        });
        let ending = BreakOnDrop(shared.clone());
        let pump = async move {
            tokio::select! {
                result = read_frames(&ending.0, side, reader, opened) => result,
                result = write_frames(queued, writer) => result,
            }
        };
        (Self { shared, next_number: side as u32, opened_by_peer }, pump)
    }

    pub fn open(&mut self, purpose: Purpose) -> io::Result<Channel> {
        let number = self.next_number;
        self.next_number += 2;
        let channel = self.shared.add_channel(number)?;
        self.shared.send(number, Body::Open(purpose));
        Ok(channel)
    }

    /// The next channel that the other end opened, or `None` when the stream has ended.
    pub async fn accept(&mut self) -> Option<(Purpose, Channel)> {
        self.opened_by_peer.recv().await
    }

    pub fn is_open(&self) -> bool {
        lock(&self.shared.lanes).is_some()
    }
}

async fn read_frames(
    shared: &Arc<Shared>,
    side: Side,
    reader: impl AsyncRead + Unpin,
    opened: mpsc::Sender<(Purpose, Channel)>,
) -> io::Result<()> {
    let mut frames = FramedRead::new(reader, frame::codec());
    let mut last_opened = 0;
    while let Some(bytes) = frames.next().await {
        let Frame { channel: number, body } = Frame::decode(bytes?.freeze())?;
        if let Body::Open(purpose) = body {
            let is_ours = number % 2 == side as u32 % 2;
            if is_ours || number <= last_opened || number > MAX_CHANNEL_NUMBER {
                return Err(violation("a channel number is out of order"));
            }
            last_opened = number;
            let channel = shared.add_channel(number)?;
            opened.try_send((purpose, channel)).map_err(|_| violation("too many channels"))?;
        } else if let Some(lane) = shared.lane(number) {
            // A frame for a channel that this end has dropped crossed that news on the wire.
            lane.take(body)?;
        }
    }
    Ok(())
}

async fn write_frames(
    mut queued: mpsc::UnboundedReceiver<Queued>,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut wire = Vec::new();
    while let Some((frame, _room)) = queued.recv().await {
        frame.encode(&mut wire)?;
        if queued.is_empty() || wire.len() >= MAX_DATA {
            writer.write_all(&wire).await?;
            writer.flush().await?;
            wire.clear();
        }
    }
    Ok(())
}

struct BreakOnDrop(Arc<Shared>);

impl Drop for BreakOnDrop {
    fn drop(&mut self) {
        self.0.queue_room.close();
        let lanes = lock(&self.0.lanes).take();
        for lane in lanes.unwrap_or_default().into_values() {
            lane.credit.close();
            lock(&lane.inbound).broken = true;
            lane.arrived.notify_one();
            lane.ended.cancel();
            lane.abandoned.cancel();
        }
    }
}

impl Shared {
    fn add_channel(self: &Arc<Self>, number: u32) -> io::Result<Channel> {
        let mut lanes = lock(&self.lanes);
        let lanes = lanes.as_mut().ok_or_else(broken)?;
        if lanes.len() >= MAX_OPEN_CHANNELS {
            return Err(violation("too many channels"));
        }
        let lane = Arc::new(Lane {
            credit: Semaphore::new(WINDOW),
            inbound: Mutex::default(),
            arrived: Notify::new(),
            ended: CancellationToken::new(),
            abandoned: CancellationToken::new(),
        });
        lanes.insert(number, lane.clone());
        Ok(Channel {
            sender: Sender { number, lane: lane.clone(), shared: self.clone() },
            receiver: Receiver { number, lane, shared: self.clone() },
        })
    }

    fn lane(&self, number: u32) -> Option<Arc<Lane>> {
        lock(&self.lanes).as_ref()?.get(&number).cloned()
    }

    fn send(&self, channel: u32, body: Body) {
        // On an ended stream there is nobody to tell.
        let _ = self.queue.send((Frame { channel, body }, None));
    }

    fn drop_half(&self, number: u32, lane: &Lane, farewell: Body) {
        self.send(number, farewell);
        let both_gone = {
            let mut inbound = lock(&lane.inbound);
            inbound.halves_dropped += 1;
            inbound.halves_dropped == 2
        };
        if both_gone && let Some(lanes) = lock(&self.lanes).as_mut() {
            lanes.remove(&number);
        }
    }
}

impl Lane {
    fn take(&self, body: Body) -> io::Result<()> {
        let mut inbound = lock(&self.inbound);
        match body {
            Body::Data(data) if !inbound.ended => {
                if inbound.unread.len() + inbound.owed + data.len() > WINDOW {
                    return Err(violation("more data than there was credit for"));
                }
                inbound.unread.extend_from_slice(&data);
            }
            Body::Credit(bytes) if self.credit.available_permits() + bytes as usize <= WINDOW => {
                self.credit.add_permits(bytes as usize);
            }
            Body::End => {
                inbound.ended = true;
                self.ended.cancel();
            }
            Body::Abandon => {
                self.credit.close();
                self.abandoned.cancel();
            }
            _ => return Err(violation("a frame does not fit its channel's state")),
        }
        self.arrived.notify_one();
        Ok(())
    }
}

impl Sender {
    /// Cancelled once the other end takes no more.
    pub fn abandoned(&self) -> CancellationToken {
        self.lane.abandoned.child_token()
    }

    /// Waits while the other end is a whole window behind.
    pub async fn send(&mut self, mut data: Bytes) -> io::Result<()> {
        while !data.is_empty() {
            let part = data.split_to(data.len().min(MAX_DATA));
            let credit = self.lane.credit.acquire_many(part.len() as u32).await;
            let credit = credit.map_err(|_| broken())?;
            let room =
                self.shared.queue_room.clone().acquire_owned().await.map_err(|_| broken())?;
            credit.forget();
            let frame = Frame { channel: self.number, body: Body::Data(part) };
            self.shared.queue.send((frame, Some(room))).map_err(|_| broken())?;
        }
        Ok(())
    }
}

impl Receiver {
    /// Cancelled once the other end has hung up, even while its data is unread.
    pub fn ended(&self) -> CancellationToken {
        self.lane.ended.child_token()
    }

    /// `None` at the end of the data, an error if the stream broke before it. Safe to cancel.
    pub async fn recv(&mut self) -> io::Result<Option<Bytes>> {
        loop {
            {
                let mut inbound = lock(&self.lane.inbound);
                if !inbound.unread.is_empty() {
                    let data = inbound.unread.split().freeze();
                    inbound.owed += data.len();
                    if inbound.owed >= WINDOW / 4 {
                        let owed = std::mem::take(&mut inbound.owed);
                        self.shared.send(self.number, Body::Credit(owed as u32));
                    }
                    return Ok(Some(data));
                }
                if inbound.ended {
                    return Ok(None);
                }
                if inbound.broken {
                    return Err(broken());
                }
            }
            self.lane.arrived.notified().await;
        }
    }

    pub async fn read_to_end(&mut self, limit: usize) -> io::Result<Vec<u8>> {
        let mut all = Vec::new();
        while let Some(data) = self.recv().await? {
            if all.len() + data.len() > limit {
                return Err(violation("a message is over its size limit"));
            }
            all.extend_from_slice(&data);
        }
        Ok(all)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.drop_half(self.number, &self.lane, Body::End);
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.shared.drop_half(self.number, &self.lane, Body::Abandon);
    }
}

#[cfg(test)]
mod tests;
