//! TensorBoard's files: a record for each `Event` message, with checksums of its length and itself.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

/// The tags of the fields that are written: a field's number times 8, and its wire type.
const WALL_TIME: u8 = 8 + 1;
const STEP: u8 = 2 * 8;
const FILE_VERSION: u8 = 3 * 8 + 2;
const SUMMARY: u8 = 5 * 8 + 2;
const SESSION_LOG: u8 = 7 * 8 + 2;
/// Within a summary, a value, and within that its name and its number.
const VALUE: u8 = 8 + 2;
const NAME: u8 = 8 + 2;
const NUMBER: u8 = 2 * 8 + 5;
/// A session's log whose status is that it starts.
const STARTED: [u8; 2] = [8, 1];

pub(super) struct Events(File);

impl Events {
    /// Starts a file in the folder. TensorBoard reads a run's files in the order of their names.
    pub fn create(folder: &Path) -> io::Result<Events> {
        fs::create_dir_all(folder)?;
        let name = format!(
            "events.out.tfevents.{:010}.{:09}.seafan",
            now().as_secs(),
            now().subsec_nanos()
        );
        let mut events = Events(File::create_new(folder.join(name))?);
        events.write(0, &field(FILE_VERSION, b"brain.Event:2")).map(|()| events)
    }

    /// Voids what earlier files say of this step and of later ones.
    pub fn start_at(&mut self, step: usize) -> io::Result<()> {
        self.write(step, &field(SESSION_LOG, &STARTED))
    }

    pub fn scalars(
        &mut self,
        step: usize,
        all: impl Iterator<Item = (String, f64)>,
    ) -> io::Result<()> {
        let value = |(name, number): (String, f64)| {
            field(
                VALUE,
                &[&field(NAME, name.as_bytes())[..], &[NUMBER], &(number as f32).to_le_bytes()]
                    .concat(),
            )
        };
        self.write(step, &field(SUMMARY, &Vec::from_iter(all.flat_map(value))))
    }

    fn write(&mut self, step: usize, what: &[u8]) -> io::Result<()> {
        let time = now().as_secs_f64().to_le_bytes();
        let event = [&[WALL_TIME][..], &time, &[STEP], &varint(step), what].concat();
        let len = (event.len() as u64).to_le_bytes();
        self.0.write_all(&[&len[..], &checksum(&len), &event, &checksum(&event)].concat())
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

fn field(tag: u8, bytes: &[u8]) -> Vec<u8> {
    [&[tag][..], &varint(bytes.len()), bytes].concat()
}

fn varint(number: usize) -> Vec<u8> {
    let rests = std::iter::successors(Some(number), |rest| (*rest > 127).then_some(rest >> 7));
    rests.map(|rest| rest as u8 & 127 | u8::from(rest > 127) << 7).collect()
}

/// CRC-32C, turned and shifted as the format has it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let shift = |crc: u32, _| crc >> 1 ^ ((crc & 1) * 0x82F6_3B78);
    let crc = !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift));
    crc.rotate_right(15).wrapping_add(0xA282_EAD8).to_le_bytes()
}
