//! Loads a PTX module: allocates its global and constant variables in device memory, and evaluates their
//! initialisers.

use std::collections::HashMap;

use super::memory::{self, FUNCTION_WINDOW, Memory, RegionKind};
use super::parsed::ParsedPtx;
use crate::diagnostic::{Code, Diagnostic, Failure};
use crate::kernel::ptx::{self, Linkage, Operand, Position, Scopes, Space, Symbol, Variable};

/// A loaded module, with its PTX and its variables.
pub struct Module {
    pub ptx: ParsedPtx,
    /// The global and constant variables, by where they are declared.
    pub variables: HashMap<Position, Resident>,
}

/// A module's variable, allocated in device memory.
pub struct Resident {
    pub name: String,
    pub address: u64,
    pub bytes: u64,
    /// Where the host has a `__managed__` variable. Kernels then use this address, so that the two agree on it.
    pub host_address: Option<u64>,
    /// The first bytes of its initial value. The rest are zero.
    initial: Vec<u8>,
}

/// A function has no bytes here, so its address is just its index times this.
const FUNCTION_SPACING: u64 = 16;

/// Returns the address of the module's function with this index.
pub fn function_address(index: usize) -> u64 {
    memory::region_start(FUNCTION_WINDOW) + FUNCTION_SPACING * index as u64
}

/// Returns the index that `function_address` maps to this address.
pub fn function_at(address: u64) -> Option<usize> {
    let offset =
        address.checked_sub(function_address(0)).filter(|offset| offset.is_multiple_of(FUNCTION_SPACING))?;
    usize::try_from(offset / FUNCTION_SPACING).ok()
}

/// Returns a C++ variable's own name, without its function or namespace.
pub fn plain_name(symbol: &str) -> String {
    let demangled = match cpp_demangle::Symbol::new(symbol) {
        // The demangler also takes bare types, and would turn a variable `i` into `int`.
        Ok(mangled) if symbol.starts_with("_Z") => mangled.demangle().ok(),
        _ => None,
    };
    let full = demangled.as_deref().unwrap_or(symbol);
    full.rsplit("::").next().unwrap_or(symbol).into()
}

impl Module {
    /// Loads a module whose variables may take at most `bytes_available` bytes.
    pub fn load(
        name: &str,
        bytes: &[u8],
        memory: &mut Memory,
        bytes_available: u64,
    ) -> Result<Self, Failure> {
        let ptx = ParsedPtx::new(name, bytes).map_err(|error| *error)?;
        let mut module = Self { ptx, variables: HashMap::new() };
        match place_variables(module.ptx.tree(), &mut module.variables, memory, bytes_available) {
            Ok(()) => module.reset(memory),
            Err(failure) => {
                module.unload(memory);
                return Err(failure);
            }
        }
        Ok(module)
    }

    /// Gives every variable its initial value.
    pub fn reset(&self, memory: &mut Memory) {
        for variable in self.variables.values() {
            if let Some(bytes) = memory.slice_mut(variable.address, variable.bytes) {
                let (first, rest) = bytes.split_at_mut(variable.initial.len());
                first.copy_from_slice(&variable.initial);
                rest.fill(0);
            }
        }
    }

    pub fn unload(self, memory: &mut Memory) {
        for variable in self.variables.values() {
            memory.free(variable.address);
        }
    }
}

/// Allocates the variables and adds them to `residents`, where the caller finds them to free after a failure.
fn place_variables(
    module: &ptx::Module,
    residents: &mut HashMap<Position, Resident>,
    memory: &mut Memory,
    mut bytes_available: u64,
) -> Result<(), Failure> {
    let all = module.variables.iter().chain(module.functions.iter().flat_map(ptx::Function::variables));
    let variables: Vec<_> = all
        .filter(|variable| matches!(variable.space, Space::Global | Space::Const))
        .filter(|variable| variable.linkage != Linkage::Extern)
        .collect();
    let refuse = |code: Code, variable: &Variable, why: &str| {
        Diagnostic::error(code, format!("`{}` {why}", variable.name)).at(module.place(variable.position))
    };
    for variable in &variables {
        let bytes = variable.size();
        let too_large = || refuse(Code::OutOfMemory, variable, "is too large for this machine's memory");
        bytes_available = bytes_available.checked_sub(bytes).ok_or_else(too_large)?;
        let kind = RegionKind::Variable(plain_name(variable.name));
        let address = memory.allocate(bytes, kind, variable.space == Space::Const).ok_or_else(too_large)?;
        let resident =
            Resident { name: variable.name.into(), address, bytes, host_address: None, initial: Vec::new() };
        residents.insert(variable.position, resident);
    }
    let scopes = Scopes::new(module);
    for variable in &variables {
        let Some(init) = &variable.init else { continue };
        let mut initialiser = Initialiser { scopes: &scopes, residents, variable, bytes: Vec::new() };
        let mut dims = variable.dims.clone();
        if variable.vector > 1 {
            dims.push(variable.vector.into());
        }
        initialiser
            .fill(init, &dims, 0)
            .ok_or_else(|| refuse(Code::InvalidPtx, variable, "has an initialiser that does not fit it"))?;
        let initial = initialiser.bytes;
        residents.entry(variable.position).and_modify(|resident| resident.initial = initial);
    }
    Ok(())
}

/// Evaluates one variable's initialiser into `bytes`.
struct Initialiser<'a> {
    scopes: &'a Scopes<'a>,
    residents: &'a HashMap<Position, Resident>,
    variable: &'a Variable<'a>,
    bytes: Vec<u8>,
}

impl Initialiser<'_> {
    /// Writes an initialiser of shape `dims`, from the scalar with index `first_scalar`. Returns `None` if it
    /// does not fit.
    fn fill(&mut self, init: &Operand, dims: &[u64], first_scalar: u64) -> Option<()> {
        if let Operand::Vector(items) = init {
            let inner = dims.get(1..)?;
            let step = inner.iter().try_fold(1u64, |step, dim| step.checked_mul(*dim))?;
            let mut next = first_scalar;
            for item in items {
                self.fill(item, inner, next)?;
                next += if matches!(item, Operand::Vector(_)) { step } else { 1 };
            }
            return Some(());
        }
        let width = self.variable.scalar_bytes() as usize;
        let start = first_scalar as usize * width;
        let value = u128::from(self.scalar(init)?);
        if (start + width) as u64 > self.variable.size() {
            return None;
        }
        self.bytes.resize(self.bytes.len().max(start + width), 0);
        self.bytes[start..start + width].copy_from_slice(&value.to_le_bytes()[..width]);
        Some(())
    }

    /// Returns the bits of a literal, or of the address of a symbol.
    fn scalar(&self, init: &Operand) -> Option<u64> {
        let address = |name: &str, offset: i64, generic: bool| {
            let start = match self.scopes.get(name)? {
                Symbol::Function(index) => function_address(index),
                Symbol::Variable(variable, _) => match self.residents.get(&variable.position)?.address {
                    address if variable.space == Space::Const && !generic => {
                        memory::generic_to_const(address)
                    }
                    address => address,
                },
                Symbol::Label(_) => return None,
            };
            Some(start.wrapping_add_signed(offset))
        };
        match *init {
            Operand::Name(name) => address(name, 0, false),
            Operand::Offset(name, offset) => address(name, offset, false),
            Operand::Generic(name, offset) => address(name, offset, true),
            // `0xff00(x)` takes the bits of `x` that the mask selects, shifted down.
            Operand::Masked(mask, ref inner) => {
                (self.scalar(inner)? & mask).checked_shr(mask.trailing_zeros())
            }
            _ => literal_bits(init, self.variable.ty),
        }
    }
}

/// Returns the bits of a literal as a value of type `ty`.
pub fn literal_bits(literal: &Operand, ty: &str) -> Option<u64> {
    Some(match (literal, ty) {
        (&Operand::Int(value), "f32") => (value as f32).to_bits().into(),
        (&Operand::Int(value), "f64") => (value as f64).to_bits(),
        (&Operand::Int(value), _) => value as u64,
        (&Operand::F32(bits), "f64") => f64::from(f32::from_bits(bits)).to_bits(),
        (&Operand::F32(bits), _) => bits.into(),
        (&Operand::F64(value), "f64" | "b64" | "u64" | "s64") => value.to_bits(),
        (&Operand::F64(value), "f16") => half::f16::from_f64(value).to_bits().into(),
        (&Operand::F64(value), _) => (value as f32).to_bits().into(),
        _ => return None,
    })
}
