//! Resolves the names of vars and buffers on demand, so that they may be declared in any order, and reports cycles.

use super::Planner;
use super::buffers::BufferLayout;
use crate::diagnostic::{Code, Diagnostic, unknown_name};
use crate::expr::Value;
use crate::ids::index_by;
use crate::plan::{Buffer, BufferId};
use crate::workspace::Text;
use crate::workspace::model::Var;

/// The limit on a chain of names that each need the next, which bounds the recursion.
const MAX_CHAIN: usize = 100;

/// What a name refers to: a position in `Planner::vars`, or a buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Name {
    Var(usize),
    Buffer(BufferId),
}

/// How far the resolution of one name has come.
#[derive(Clone)]
pub enum State<T> {
    Unvisited,
    Pending,
    /// The name needs the data command whose inputs are being gathered.
    Deferred,
    Failed,
    Known(T),
}

index_by!(BufferId => State<Buffer>);

impl<T> State<T> {
    pub fn known(&self) -> Option<&T> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }

    fn without_value(&self) -> State<()> {
        match self {
            Self::Unvisited => State::Unvisited,
            Self::Pending => State::Pending,
            Self::Deferred => State::Deferred,
            Self::Failed => State::Failed,
            Self::Known(_) => State::Known(()),
        }
    }

    /// Returns the state after an attempt to resolve a name. `deferred` says that the attempt met something
    /// that must wait for a data command.
    fn of(value: Option<T>, deferred: bool) -> Self {
        match value {
            Some(value) => Self::Known(value),
            None if deferred => Self::Deferred,
            None => Self::Failed,
        }
    }
}

/// The value of a resolved var.
#[derive(Clone)]
pub enum VarValue {
    Now(Value),
    /// An expression that depends on the loaded kernel's occupancy. It is spliced into the grids that use it.
    Late(String),
}

impl Planner<'_, '_> {
    pub fn declare_names(&mut self) {
        self.names = self
            .vars
            .iter()
            .enumerate()
            .map(|(index, var)| (var.0.value.clone(), Name::Var(index)))
            .collect();
        for (id, (name, _)) in BufferId::enumerate(&self.workspace.buffers) {
            if self.names.insert(name.value.clone(), Name::Buffer(id)).is_some() {
                let error = Diagnostic::error(
                    Code::DuplicateName,
                    format!("`{}` names both a var and a buffer", name.value),
                );
                self.report(name.span, error.help("rename one of them"));
            }
        }
    }

    pub fn resolve_all(&mut self) {
        let vars = (0..self.vars.len()).map(Name::Var);
        for name in vars.chain((0..self.workspace.buffers.len()).map(BufferId).map(Name::Buffer)) {
            self.resolve(name);
        }
    }

    /// Resolves every name that does not need a data command that has yet to run. These are the command's inputs.
    pub fn resolve_script_inputs(&mut self) {
        self.deferrals = Some(0);
        self.resolve_all();
        self.deferrals = None;
        fn reset_deferred<T>(states: &mut [State<T>]) {
            for state in states {
                if matches!(state, State::Deferred) {
                    *state = State::Unvisited;
                }
            }
        }
        reset_deferred(&mut self.var_states);
        reset_deferred(&mut self.buffer_states);
    }

    /// Returns whether the caller must wait for a data command, and counts the deferral if so.
    pub fn defer(&mut self) -> bool {
        self.deferrals = self.deferrals.map(|count| count + 1);
        self.deferrals.is_some()
    }

    fn declared_name(&self, name: Name) -> &Text {
        match name {
            Name::Var(index) => &self.vars[index].0,
            Name::Buffer(id) => &self.workspace.buffers[id.0].0,
        }
    }

    /// Works out a var's value or a buffer, unless that has been done. A name that is met again while it is
    /// being resolved is a cycle, except while a data command's inputs are gathered, when it is deferred.
    pub fn resolve(&mut self, name: Name) -> Option<()> {
        let state = match name {
            Name::Var(index) => self.var_states[index].without_value(),
            Name::Buffer(id) => self.buffer_states[id].without_value(),
        };
        // A buffer has its layout before its init is planned, so that the init may ask for `len` of it.
        let is_own_init = self.pending.last() == Some(&name)
            && matches!(name, Name::Buffer(id) if self.unallocated.contains_key(&id));
        match state {
            State::Known(()) => return Some(()),
            State::Pending if is_own_init => return Some(()),
            State::Failed => return None,
            State::Unvisited if self.pending.len() < MAX_CHAIN => {}
            State::Unvisited => {
                let message = format!("names need each other in a chain beyond the limit of {MAX_CHAIN}");
                return self
                    .refuse(self.declared_name(name).span, Diagnostic::error(Code::LimitExceeded, message));
            }
            _ if self.defer() => return None,
            _ => return self.refuse_cycle(name),
        }
        let deferrals = self.deferrals;
        // Vars and buffers belong to no step, whichever step first needs them.
        let step = self.step.take();
        self.pending.push(name);
        let known = match name {
            Name::Var(index) => {
                self.var_states[index] = State::Pending;
                self.var_states[index] = State::of(self.var(index), self.deferrals != deferrals);
                self.var_states[index].known().is_some()
            }
            Name::Buffer(id) => {
                self.buffer_states[id] = State::Pending;
                self.buffer_states[id] = State::of(self.buffer(id), self.deferrals != deferrals);
                self.unallocated.remove(&id);
                self.buffer_states[id].known().is_some()
            }
        };
        self.pending.pop();
        self.step = step;
        known.then_some(())
    }

    fn refuse_cycle(&mut self, name: Name) -> Option<()> {
        let cycle = self.pending.iter().skip_while(|other| **other != name).chain([&name]);
        let cycle: Vec<_> = cycle.map(|name| self.declared_name(*name).as_str()).collect();
        let error = Diagnostic::error(
            Code::CircularDefinition,
            format!("`{}` depends on itself: {}", self.declared_name(name).value, cycle.join(" → ")),
        );
        self.refuse(
            self.declared_name(name).span,
            error.help("break the cycle by giving one of them a plain value"),
        )
    }

    fn var(&mut self, index: usize) -> Option<VarValue> {
        match self.vars[index].1.clone()? {
            Var::Text(text) => Some(VarValue::Now(Value::Text(self.interpolate(&text)?))),
            Var::Number(text) => {
                self.check_not_text(&text)?;
                match self.late_expression(&text)? {
                    Some(spliced) => Some(VarValue::Late(spliced)),
                    None => self.value(&text).map(VarValue::Now),
                }
            }
        }
    }

    /// Returns each var's name and value as text.
    pub fn shown_vars(&self) -> Option<Vec<(String, String)>> {
        let shown = |((name, _), state): (&(Text, _), &State<VarValue>)| match state.known()? {
            VarValue::Now(value) => Some((name.as_str().into(), value.to_string())),
            VarValue::Late(expression) => Some((name.as_str().into(), expression.clone())),
        };
        self.vars.iter().zip(&self.var_states).map(shown).collect()
    }

    pub fn var_named(&self, name: &str) -> Option<&VarValue> {
        let Name::Var(index) = *self.names.get(name)? else { return None };
        self.var_states[index].known()
    }

    /// Returns the buffer that `name` refers to, and plans it first if need be.
    pub fn buffer_named(&mut self, name: &Text) -> Option<(BufferId, Buffer)> {
        let id = self.resolve_buffer(name)?;
        Some((id, self.buffer_states[id].known()?.clone()))
    }

    /// Returns the layout of a buffer that is planned, or whose init is being planned.
    pub fn layout_of(&self, id: BufferId) -> Option<BufferLayout> {
        match self.buffer_states[id].known() {
            Some(buffer) => Some(BufferLayout::of(buffer)),
            None => self.unallocated.get(&id).cloned(),
        }
    }

    /// Resolves the buffer that `name` refers to, and returns its id.
    pub fn resolve_buffer(&mut self, name: &Text) -> Option<BufferId> {
        let filled = self.interpolate(name)?;
        let Some(&Name::Buffer(id)) = self.names.get(filled.as_str()) else {
            let names = self.workspace.buffers.iter().map(|(name, _)| name.as_str());
            return self.refuse(name.span, unknown_name("buffer", &filled, names));
        };
        self.resolve(Name::Buffer(id))?;
        Some(id)
    }
}
