//! Loads one image of PTX or a cubin, by whichever way this driver takes it.

use cudarc::driver::sys::CUresult;

use super::errors;
use super::handles::Module;
use super::jit::{self, Assembler};
use crate::blob::{Blob, Blobs, ContentId};
use crate::device::interface::code_of;
use crate::device::{DeviceError, Result};
use crate::diagnostic::Place;
use crate::kernel::cubin::Cubin;
use crate::kernel::{self, Format, Global, SourceFile};
use crate::plan::Image;

/// An image that the driver has loaded.
pub struct LoadedImage {
    pub module: Module,
    /// The JIT compiler's log. It is empty for a module that came as a cubin.
    pub log: String,
    pub globals: Vec<Global>,
    code: Code,
}

/// What identifies a module's machine code.
enum Code {
    Cubin(Blob),
    /// The driver kept the machine code to itself, so the hash of the PTX stands for it.
    FromPtx(ContentId),
}

impl LoadedImage {
    pub fn load(assembler: &Assembler, image: &Image, blobs: &Blobs) -> Result<Self> {
        let code = code_of(image, blobs)?;
        let loaded = match image.format {
            Format::Ptx => {
                Self::from_ptx(assembler, code, image.ptx.as_ref().map_or(&image.name, |(label, _)| label))
            }
            _ => Self::from_cubin(assembler, code, image, blobs),
        };
        loaded.map_err(|error| error.or_at(&Place::file(&image.name)))
    }

    /// Returns a hash of one entry's machine code.
    pub fn machine_code(&self, entry: &str) -> Result<ContentId> {
        Ok(match &self.code {
            Code::Cubin(cubin) => Cubin::parse(cubin.bytes())?.machine_code(entry),
            Code::FromPtx(ptx) => ContentId::of_value(&(ptx, entry)),
        })
    }

    /// Returns the machine code, unless the driver kept it to itself.
    pub fn cubin(&self) -> Option<&Blob> {
        if let Code::Cubin(cubin) = &self.code { Some(cubin) } else { None }
    }

    fn from_ptx(assembler: &Assembler, ptx: &Blob, label: &str) -> Result<Self> {
        if jit::needs_whole_program(ptx) {
            return Self::from_unlinked_ptx(assembler, ptx, label);
        }
        match assembler.assemble(ptx, label) {
            Ok(compiled) => {
                let globals = Cubin::parse(compiled.image.bytes())?.globals();
                let module = Module::load(compiled.image.bytes()).map_err(refusal)?;
                Ok(Self { module, log: compiled.log, globals, code: Code::Cubin(compiled.image) })
            }
            Err(failure) if jit::is_unlinkable(&failure) => Self::from_unlinked_ptx(assembler, ptx, label),
            Err(failure) => Err(failure.into()),
        }
    }

    fn from_unlinked_ptx(assembler: &Assembler, ptx: &Blob, label: &str) -> Result<Self> {
        let (module, log) = assembler.load_unlinked(ptx, label)?;
        let file = SourceFile { name: label.into(), text: ptx.clone() };
        let globals = kernel::from_image(&file, None, &assembler.arch)?.globals;
        Ok(Self { module, log, globals, code: Code::FromPtx(ptx.id()) })
    }

    /// Loads a cubin. If the driver is too old for one that klab compiled, it gets the PTX of the same compile. PTX
    /// that merely lies beside a user's cubin may be of other code, so it is never used.
    fn from_cubin(assembler: &Assembler, cubin: &Blob, image: &Image, blobs: &Blobs) -> Result<Self> {
        let globals = Cubin::parse(cubin.bytes())?.globals();
        let code = match Module::load(cubin.bytes()) {
            Ok(module) => {
                return Ok(Self { module, log: String::new(), globals, code: Code::Cubin(cubin.clone()) });
            }
            Err(code @ (CUresult::CUDA_ERROR_INVALID_IMAGE | CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU)) => code,
            Err(code) => return Err(refusal(code)),
        };
        if let Some((label, id)) = &image.ptx
            && *label == kernel::ptx_label(&image.name)
            && let Some(ptx) = blobs.get(*id)
        {
            tracing::info!("the driver refused the cubin of {}, so it compiles the PTX", image.name);
            return Self::from_ptx(assembler, ptx, label);
        }
        let mut error = refusal(code);
        if let DeviceError::Failed(failure) | DeviceError::Lost(failure) = &mut error {
            let help = format!(
                "this driver loads only cubins of CUDA {} or older: build it with such a toolkit, or give klab the PTX",
                assembler.release.major
            );
            failure.diagnostics[0].help = Some(help);
        }
        Err(error)
    }
}

fn refusal(code: CUresult) -> DeviceError {
    errors::to_error(code, "cuModuleLoadData")
}
