//! Framing: one byte of kind, a big-endian length, and the payload. A length is checked before anything is allocated.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio_util::codec::{Decoder, Encoder};

pub const MAX_PAYLOAD: usize = 4 << 20;
const HEADER: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: u8,
    pub payload: Bytes,
}

pub struct Codec;

fn checked(length: usize) -> io::Result<usize> {
    match length {
        0..=MAX_PAYLOAD => Ok(length),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, format!("a frame of {length} bytes is over the limit"))),
    }
}

impl Decoder for Codec {
    type Item = Frame;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Frame>> {
        let Some(&[kind, a, b, c, d]) = buffer.first_chunk::<HEADER>() else { return Ok(None) };
        let length = checked(u32::from_be_bytes([a, b, c, d]) as usize)?;
        if buffer.len() < HEADER + length {
            buffer.reserve(HEADER + length - buffer.len());
            return Ok(None);
        }
        buffer.advance(HEADER);
        Ok(Some(Frame { kind, payload: buffer.split_to(length).freeze() }))
    }
}

impl Encoder<Frame> for Codec {
    type Error = io::Error;

    fn encode(&mut self, frame: Frame, buffer: &mut BytesMut) -> io::Result<()> {
        let length = checked(frame.payload.len())?;
        buffer.put_u8(frame.kind);
        buffer.put_u32(length as u32);
        buffer.put_slice(&frame.payload);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn frames() -> impl Strategy<Value = Vec<Frame>> {
        vec(
            (any::<u8>(), vec(any::<u8>(), 0..300)).prop_map(|(kind, payload)| Frame { kind, payload: payload.into() }),
            1..12,
        )
    }

    fn encoded(frames: &[Frame]) -> BytesMut {
        let mut stream = BytesMut::new();
        frames.iter().for_each(|frame| Codec.encode(frame.clone(), &mut stream).unwrap());
        stream
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn frames_survive_any_split_of_the_stream(frames in frames(), size in 1usize..400) {
            let (mut buffer, mut decoded) = (BytesMut::new(), Vec::new());
            for piece in encoded(&frames).chunks(size) {
                buffer.extend_from_slice(piece);
                decoded.extend(std::iter::from_fn(|| Codec.decode(&mut buffer).unwrap()));
            }
            prop_assert_eq!(decoded, frames);
        }

        #[test]
        fn a_stream_that_ends_inside_a_frame_is_an_error_and_never_a_short_frame(frames in frames(), missing in 1usize..5) {
            let mut stream = encoded(&frames);
            stream.truncate(stream.len() - missing);
            let whole: Vec<_> = std::iter::from_fn(|| Codec.decode(&mut stream).unwrap()).collect();
            prop_assert_eq!(&whole[..], &frames[..frames.len() - 1]);
            prop_assert!(Codec.decode_eof(&mut stream).is_err());
        }

        #[test]
        fn an_oversized_length_is_refused_before_any_allocation(kind: u8, length in MAX_PAYLOAD as u32 + 1..) {
            let mut buffer = BytesMut::from(&[[kind].as_slice(), &length.to_be_bytes()].concat()[..]);
            prop_assert!(Codec.decode(&mut buffer).is_err());
            prop_assert!(buffer.capacity() < 1024);
        }

        #[test]
        fn noise_never_panics_the_decoder_or_the_parser(noise in vec(prop_oneof![Just(0u8), 0u8..20, any::<u8>()], 0..400)) {
            let mut buffer = BytesMut::from(&noise[..]);
            while let Ok(Some(frame)) = Codec.decode(&mut buffer) {
                let _ = crate::sandbox::protocol::GuestMessage::try_from(frame);
            }
            prop_assert!(buffer.capacity() <= 2 * (MAX_PAYLOAD + HEADER));
        }
    }
}
