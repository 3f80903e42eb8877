//! Remembers the border colour of each texture that a process makes. `cuTexObjectGetTextureDesc` gives a texture's other
//! settings back, and leaves this one out.

use std::collections::HashMap;
use std::mem::offset_of;

use cudarc::cupti::sys::cuTexObjectCreate_params as Params;
use cudarc::driver::sys::CUDA_TEXTURE_DESC as Description;
use parking_lot::Mutex;

use super::cupti::DriverCall;
use super::thread::{Thread, out};
use super::{Result, refusal};

/// Each context numbers its own textures.
#[derive(PartialEq, Eq, Hash)]
struct TextureId {
    context: u64,
    handle: u64,
}

impl TextureId {
    fn new(thread: &mut Thread, handle: u64) -> Result<Self> {
        Ok(Self { context: thread.driver("cuCtxGetCurrent", vec![out()])?.output(0), handle })
    }
}

/// The bits of each channel. The driver uses a destroyed texture's handle again, so nothing needs removing.
#[derive(Default)]
pub struct BorderColours(Mutex<HashMap<TextureId, [u32; 4]>>);

impl BorderColours {
    /// Notes a call of `cuTexObjectCreate` that has succeeded.
    pub fn record(&self, thread: &mut Thread, call: &DriverCall) -> Result<()> {
        let given = thread.read(call.params, size_of::<Params>())?;
        let handle = thread.read_word(given.u64(offset_of!(Params, pTexObject)))?;
        let description = thread.read(given.u64(offset_of!(Params, pTexDesc)), size_of::<Description>())?;
        let channel = |index: usize| description.u32(offset_of!(Description, borderColor) + 4 * index);
        let id = TextureId::new(thread, handle)?;
        self.0.lock().insert(id, std::array::from_fn(channel));
        Ok(())
    }

    pub fn of(&self, thread: &mut Thread, handle: u64) -> Result<[u32; 4]> {
        let id = TextureId::new(thread, handle)?;
        let colour = self.0.lock().get(&id).copied();
        colour.ok_or_else(|| {
            refusal("klab did not see its texture being made, so its border colour is unknown")
        })
    }
}
