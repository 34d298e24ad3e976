//! A channel as an ordinary byte stream, for HTTP and TLS libraries.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::StreamReader;

use super::super::frame::MAX_DATA;
use super::{Channel, Sender, broken};

impl Channel {
    pub fn into_stream(self) -> impl AsyncRead + AsyncWrite + Unpin + Send + 'static {
        let reads = stream::try_unfold(self.receiver, |mut receiver| async move {
            io::Result::Ok(receiver.recv().await?.map(|data| (data, receiver)))
        });
        tokio::io::join(StreamReader::new(Box::pin(reads.fuse())), Writer::Idle(self.sender))
    }
}

enum Writer {
    Idle(Sender),
    Sending(BoxFuture<'static, io::Result<Sender>>),
    Closed,
}

impl AsyncWrite for Writer {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    /// So that several TLS records, or a chunk with its framing, make one frame.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        let Self::Idle(mut sender) = std::mem::replace(&mut *self, Self::Closed) else {
            return Poll::Ready(Err(broken()));
        };
        let length = slices.iter().map(|slice| slice.len()).sum::<usize>().min(MAX_DATA);
        let mut data = Vec::with_capacity(length);
        for slice in slices {
            data.extend_from_slice(&slice[..slice.len().min(length - data.len())]);
        }
        *self =
            Self::Sending(Box::pin(async move { sender.send(data.into()).await.map(|()| sender) }));
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if let Self::Sending(sending) = &mut *self {
            let sent = ready!(sending.as_mut().poll(context));
            *self = Self::Closed;
            *self = Self::Idle(sent?);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(context))?;
        *self = Self::Closed;
        Poll::Ready(Ok(()))
    }
}
