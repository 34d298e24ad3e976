use std::time::Duration;

use tokio::io::{duplex, split};
use tokio::task::JoinHandle;

use super::*;

fn pair(pipe_size: usize) -> (Mux, Mux, JoinHandle<io::Result<()>>) {
    let (near, far) = duplex(pipe_size);
    let ((near_in, near_out), (far_in, far_out)) = (split(near), split(far));
    let (steward, steward_pump) = Mux::new(Side::Steward, near_in, near_out);
    let (runner, runner_pump) = Mux::new(Side::Runner, far_in, far_out);
    tokio::spawn(steward_pump);
    (steward, runner, tokio::spawn(runner_pump))
}

#[tokio::test]
async fn interleaved_channels_arrive_whole_however_the_stream_is_cut() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut steward, mut runner, _pump) = pair(rng.usize(500..100_000));
        let mut checks = Vec::new();
        for _ in 0..4 {
            let mut data = vec![0; rng.usize(..3 * WINDOW)];
            rng.fill(&mut data);
            let mut sender = steward.open(Purpose::Stop).unwrap().sender;
            let mut receiver = runner.accept().await.unwrap().1.receiver;
            let (sent, step) = (data.clone(), rng.usize(1000..3 * MAX_DATA));
            tokio::spawn(async move {
                for part in sent.chunks(step) {
                    sender.send(Bytes::copy_from_slice(part)).await.unwrap();
                }
            });
            checks.push(async move { receiver.read_to_end(usize::MAX).await.unwrap() == data });
        }
        assert_eq!(futures_util::future::join_all(checks).await, [true; 4], "seed {seed}");
    }
}

#[tokio::test]
async fn an_unread_channel_holds_back_its_sender_and_no_other() {
    let (mut steward, mut runner, _pump) = pair(4096);
    let mut stalled = steward.open(Purpose::Stop).unwrap().sender;
    let unread = runner.accept().await.unwrap();
    let flood = stalled.send(vec![0; 2 * WINDOW].into());
    assert!(tokio::time::timeout(Duration::from_millis(200), flood).await.is_err());

    steward.open(Purpose::Stop).unwrap().sender.send("hello".into()).await.unwrap();
    let mut other = runner.accept().await.unwrap().1.receiver;
    assert_eq!(other.read_to_end(5).await.unwrap(), b"hello");

    drop(unread);
    assert!(stalled.send("more".into()).await.is_err());
}

#[tokio::test]
async fn a_cut_stream_is_not_mistaken_for_the_end_of_the_data() {
    let (mut steward, mut runner, runner_pump) = pair(4096);
    let _held = runner.open(Purpose::Stop).unwrap();
    let mut receiver = steward.accept().await.unwrap().1.receiver;
    runner_pump.abort();
    assert!(receiver.recv().await.is_err());
    assert!(!steward.is_open());
}

#[tokio::test]
async fn a_peer_that_breaks_the_rules_ends_the_stream() {
    let open = |channel| Frame { channel, body: Body::Open(Purpose::Stop) };
    let on_two = |body| Frame { channel: 2, body };
    let full = on_two(Body::Data(vec![0; MAX_DATA].into()));
    let cases = [
        ([vec![open(2)], vec![full.clone(); 9]].concat(), "more data than"),
        (vec![open(2), on_two(Body::End), full], "does not fit"),
        (vec![open(2), on_two(Body::Credit(1))], "does not fit"),
        (vec![open(2), open(2)], "out of order"),
        (vec![open(1)], "out of order"),
        ((1..100).map(|n| open(2 * n)).collect(), "too many channels"),
    ];
    for (frames, expected) in cases {
        let mut wire = Vec::new();
        frames.iter().for_each(|frame| frame.encode(&mut wire).unwrap());
        let (_mux, pump) = Mux::new(Side::Steward, &wire[..], tokio::io::sink());
        let error = pump.await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_damaged_stream_is_refused_or_read_without_inventing_data() {
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..3000 {
        let mut wire = Vec::new();
        for channel in [2, 4] {
            let data = Body::Data(vec![7; rng.usize(..40)].into());
            for body in [Body::Open(Purpose::Stop), data, Body::Abandon, Body::End] {
                Frame { channel, body }.encode(&mut wire).unwrap();
            }
        }
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..wire.len());
            match rng.u8(..3) {
                0 => wire[at] = rng.u8(..),
                1 => wire.insert(at, rng.u8(..5)),
                _ => wire.truncate(at + 1),
            }
        }
        let (mut mux, pump) = Mux::new(Side::Steward, &wire[..], tokio::io::sink());
        refused += usize::from(pump.await.is_err());
        // However it ended, no reader is left waiting.
        while let Some((_, mut channel)) = mux.accept().await {
            assert!(channel.receiver.ended().is_cancelled());
            if let Ok(data) = channel.receiver.read_to_end(usize::MAX).await {
                assert!(data.is_empty() || wire.windows(data.len()).any(|sent| sent == data));
            }
        }
    }
    assert!((1000..2900).contains(&refused), "{refused}");
}
