//! Parses an ONNX file without trusting the lengths in it. rten's own reader allocates whatever they claim.

use std::io::Cursor;

use rten_onnx::onnx::ModelProto;
use rten_onnx::protobuf::{
    DecodeMessage, ErrorKind, OwnedValues, ProtobufError, ReadValue, ValueReader,
};

type Result<T> = std::result::Result<T, ProtobufError>;

pub fn parse_model(bytes: &[u8]) -> Result<ModelProto> {
    ModelProto::decode(Bounded {
        reader: ValueReader::from_buf(bytes),
        size: bytes.len(),
    })
}

struct Bounded<'a> {
    reader: ValueReader<Cursor<&'a [u8]>>,
    size: usize,
}

impl Bounded<'_> {
    fn check(&self, length: usize) -> Result<usize> {
        if length <= self.size.saturating_sub(self.position() as usize) {
            return Ok(length);
        }
        Err(ProtobufError::new(ErrorKind::Eof))
    }
}

impl ReadValue for Bounded<'_> {
    type Types = OwnedValues;

    fn read_i32(&mut self) -> Result<i32> {
        self.reader.read_i32()
    }

    fn read_i64(&mut self) -> Result<i64> {
        self.reader.read_i64()
    }

    fn read_varint(&mut self) -> Result<u64> {
        self.reader.read_varint()
    }

    fn read_bytes(&mut self, length: usize) -> Result<Vec<u8>> {
        self.reader.read_bytes(self.check(length)?)
    }

    fn read_string(&mut self, length: usize) -> Result<String> {
        self.reader.read_string(self.check(length)?)
    }

    fn skip(&mut self, length: usize) -> Result<()> {
        self.reader.skip(self.check(length)?)
    }

    fn position(&self) -> u64 {
        self.reader.position()
    }
}
