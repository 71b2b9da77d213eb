//! The memory that the engine's [`MemoryId`]s stand for.

use softib_os::{BadAccess, Region, Source, Target};
use softib_transport::{AccessFault, Atomic, MemoryAccess, MemoryId, Payload, Span};

#[derive(Debug, Default)]
pub(crate) struct Memory {
    regions: Vec<Option<Region>>,
    free: Vec<MemoryId>,
    /// Whether a sanitizer would blame a system call for filling a poisoned buffer.
    pub may_be_poisoned: bool,
}

impl Memory {
    pub fn add(&mut self, region: Region) -> MemoryId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.regions.push(None);
            MemoryId(self.regions.len() as u32 - 1)
        });
        self.regions[id.0 as usize] = Some(region);
        id
    }

    pub fn remove(&mut self, id: MemoryId) -> Option<Region> {
        let region = self.regions.get_mut(id.0 as usize)?.take()?;
        self.free.push(id);
        Some(region)
    }

    /// The same regions, for another shard. Only this one may add and remove them.
    pub fn share(&mut self) -> Option<Self> {
        let share =
            |it: &mut Option<Region>| it.as_mut().map_or(Some(None), |it| it.share().map(Some));
        let regions = self.regions.iter_mut().map(share).collect::<Option<_>>()?;
        Some(Self { regions, free: Vec::new(), may_be_poisoned: self.may_be_poisoned })
    }

    /// Follows the shard that adds and removes regions.
    pub fn replace(&mut self, id: MemoryId, region: Option<Region>) {
        let index = id.0 as usize;
        self.regions.resize_with(self.regions.len().max(index + 1), || None);
        self.regions[index] = region;
    }

    pub fn iter(&self) -> impl Iterator<Item = (MemoryId, &Region)> {
        (0..).zip(&self.regions).filter_map(|(id, region)| Some((MemoryId(id), region.as_ref()?)))
    }

    /// Lets `publish` give another process the address of these bytes, unless pages of the region have left theirs.
    pub fn lend<T>(&self, id: MemoryId, offset: u64, publish: impl FnOnce(u64) -> T) -> Option<T> {
        self.region(id).ok()?.lend(|start| offset.checked_add(start as u64).map(publish))?
    }

    #[inline(always)]
    pub fn region(&self, id: MemoryId) -> Result<&Region, AccessFault> {
        self.regions.get(id.0 as usize).and_then(Option::as_ref).ok_or(AccessFault)
    }

    /// Lends bytes to a system call, unless pages of the region have left their addresses.
    pub fn with_source<T>(&self, span: Span, call: impl FnOnce(Source<'_>) -> T) -> Option<T> {
        self.region(span.memory).ok()?.with_source(span.offset, span.length as usize, call)
    }

    /// The same, for a call that writes.
    pub fn with_target<T>(&self, span: Span, call: impl FnOnce(Target<'_>) -> T) -> Option<T> {
        let region = self.region(span.memory).ok().filter(|_| !self.may_be_poisoned)?;
        region.with_target(span.offset, span.length as usize, call)
    }

    /// Writes as much of `from` as `to` holds.
    #[inline(always)]
    fn write(&self, to: Span, from: Source<'_>) -> Result<(), AccessFault> {
        let from = from.part(0, from.len().min(to.length as usize)).ok_or(AccessFault)?;
        self.region(to.memory)?.write(to.offset, from).map_err(|BadAccess| AccessFault)
    }

    /// Copies a payload into `into`, which is as long as it.
    #[inline(always)]
    pub fn gather(&self, payload: Payload<'_>, into: Target<'_>) -> Result<(), AccessFault> {
        match payload {
            Payload::Bytes(bytes) => into.copy_from(bytes.into()),
            Payload::Spans(spans) => {
                let mut offset = 0;
                for &span in spans {
                    let part = into.part(offset, span.length as usize).ok_or(AccessFault)?;
                    self.region(span.memory)?
                        .read(span.offset, part)
                        .map_err(|BadAccess| AccessFault)?;
                    offset += part.len();
                }
            }
        }
        Ok(())
    }

    pub fn atomic(&self, at: Span, operation: Atomic) -> Result<u64, AccessFault> {
        let change = |old| operation.applied_to(old);
        self.region(at.memory)?.update(at.offset, change).map_err(|BadAccess| AccessFault)
    }
}

/// A payload that has arrived, and the memory that it may go to.
pub(crate) struct Arrived<'a> {
    pub memory: &'a Memory,
    pub payload: Source<'a>,
}

impl MemoryAccess for Arrived<'_> {
    #[inline(always)]
    fn place(&mut self, skip: u32, to: Span) -> Result<(), AccessFault> {
        let part = self.payload.part(skip as usize, to.length as usize).ok_or(AccessFault)?;
        self.memory.write(to, part)
    }

    fn copy_payload(&mut self, skip: u32, into: &mut [u8]) -> bool {
        let part = self.payload.part(skip as usize, into.len());
        part.map(|part| Target::from(into).copy_from(part)).is_some()
    }

    fn word(&mut self) -> Option<[u8; 8]> {
        let mut word = [0; 8];
        Target::from(&mut word[..]).copy_from(self.payload);
        (self.payload.len() == word.len()).then_some(word)
    }

    #[inline]
    fn write(&mut self, to: Span, bytes: &[u8]) -> Result<(), AccessFault> {
        self.memory.write(to, bytes.into())
    }

    fn atomic(&mut self, at: Span, operation: Atomic) -> Result<u64, AccessFault> {
        self.memory.atomic(at, operation)
    }
}
