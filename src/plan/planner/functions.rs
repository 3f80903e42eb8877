//! Plans the Python functions of `init`, `expect` and `variants`: it finds the buffers and vars that they name.

use std::collections::{BTreeMap, BTreeSet};

use super::Planner;
use super::data::DataUse;
use super::names::{Name, VarValue};
use crate::blob::ContentId;
use crate::diagnostic::{Code, Diagnostic, unknown_name};
use crate::expr::Value;
use crate::plan::{BufferId, Element, FunctionCall, FunctionRequest, Init, Judge, Rival, Signature};
use crate::python::{self, Function, RESULT_PARAMETER, Var};
use crate::workspace::Span;
use crate::workspace::model::{self, Data, PythonFunction};

/// A function with the vars and buffers that it names.
struct Bound {
    function: Function,
    watched_files: Vec<String>,
    signature: Signature,
    inputs: Vec<BufferId>,
}

impl Planner<'_, '_> {
    /// Returns what a function that makes arrays is given.
    pub fn function_call(&mut self, written: &PythonFunction) -> Option<FunctionCall> {
        let Bound { function, watched_files, signature, inputs } = self.bind(written)?;
        if python::is_judge(&signature.parameters) {
            let message = format!("`{}` has a parameter `got`, so it is a judge", function.name);
            let error = Diagnostic::error(Code::InvalidValue, message).help("only `expect` takes a judge");
            return self.refuse(written.name.span, error);
        }
        let mut needed = BTreeSet::new();
        let mut waiting = inputs.clone();
        while let Some(id) = waiting.pop() {
            if needed.insert(id) {
                let allocation = &self.allocations[self.buffer_states[id].known()?.slice.allocation];
                waiting.push(allocation.owner);
                waiting.extend(allocation.init.sources());
            }
        }
        let mut allocations = self.allocations.clone();
        for allocation in allocations.iter_mut().filter(|allocation| !needed.contains(&allocation.owner)) {
            allocation.init = Init::Poison;
        }
        let buffers = needed.into_iter().map(|id| Some((id, self.buffer_states[id].known()?.clone())));
        Some(FunctionCall {
            function,
            watched_files,
            inputs_id: self.contents_hash(inputs.iter().copied()),
            inputs,
            buffers: buffers.collect::<Option<_>>()?,
            allocations,
            all_vars: serde_json::Value::from(self.vars_as_json()).to_string(),
        })
    }

    /// Returns the judge that an expectation names, or `Some(None)` if it names none.
    pub fn judge(&mut self, expect: &model::Expect) -> Option<Option<Judge>> {
        let model::Expected::Data(Data::Function(written)) = &expect.expected.value else {
            return Some(None);
        };
        let Bound { function, signature, inputs, .. } = self.bind(written)?;
        if !python::is_judge(&signature.parameters) {
            return Some(None);
        }
        if expect.rtol.is_some() || expect.atol.is_some() || expect.rel_l2.is_some() || expect.any_order {
            let message =
                format!("`{}` judges the result itself, so klab has nothing to compare", function.name);
            let help = "remove `rtol`, `atol`, `rel_l2` and `order`, or return the expected values and take no `got`";
            return self
                .refuse(expect.expected.span, Diagnostic::error(Code::ConflictingKeys, message).help(help));
        }
        Some(Some(Judge { function, version: signature.version, inputs }))
    }

    /// Plans a variant that is a function. It fills the buffers under `expect`.
    pub fn rival(&mut self, written: &PythonFunction) -> Option<Rival> {
        let span = written.name.span;
        let workspace = self.workspace;
        let implied = self.implied.clone();
        let implied = implied.as_ref().and_then(|implied| implied.check.as_ref());
        let names = BTreeMap::from_iter(
            workspace.expect.iter().chain(implied).map(|(name, _)| (name.as_str(), name)),
        );
        if names.is_empty() {
            let error =
                Diagnostic::error(Code::MissingKey, "a `python` variant fills the buffers under `expect`");
            return self.refuse(span, error.help("give each output an `expect`, such as `{variant: NAME}`"));
        }
        let data = Data::Function(written.clone());
        let data_use = if names.len() == 1 { DataUse::Expect } else { DataUse::OneOfSeveral };
        let output_names = Vec::from_iter(names.keys().map(|name| name.to_string()));
        let outputs = self.each(names.into_values(), |planner, name| {
            let (id, buffer) = planner.contiguous(name, "python")?;
            let loaded =
                planner.load(&data, &buffer.name, Some(buffer.element), Some(buffer.shape), data_use)?;
            Some((id, loaded.content))
        })?;
        let call = self.function_call(written)?;
        let recorded = self.context.materials.recording(&call, &output_names, &self.context.blobs);
        for blob in recorded.iter().flat_map(|recorded| &recorded.blobs) {
            self.context.blobs.insert(blob.clone());
        }
        let recording = recorded.map(|recorded| recorded.recording.clone());
        Some(Rival { name: call.function.name, outputs, recording, place: self.place(span) })
    }

    /// Imports a function, and resolves the names of its parameters. Returns `None` after any error, to save time.
    fn bind(&mut self, written: &PythonFunction) -> Option<Bound> {
        let span = written.name.span;
        let name = self.interpolate(&written.name)?;
        if python::split_name(&name).is_none() {
            let error = Diagnostic::error(Code::InvalidValue, format!("`{name}` does not name a function"));
            return self.refuse(span, error.help("write the file and the function, as in \"ref.py:matmul\""));
        }
        let watched_files = self.each(&written.watch, Self::interpolate)?;
        if !self.error_free {
            return None;
        }
        let request = FunctionRequest { name, watched_files, timeout: written.timeout };
        let signature = self.context.materials.function(&request);
        let signature = self.accept(span, signature).flatten()?;
        let FunctionRequest { name, watched_files, timeout } = request;
        let mut vars = Vec::new();
        let mut inputs = Vec::new();
        for parameter in signature.parameters.iter().filter(|parameter| parameter.name != RESULT_PARAMETER) {
            match self.names.get(parameter.name.as_str()).copied() {
                Some(var @ Name::Var(_)) => {
                    self.resolve(var)?;
                    vars.push((parameter.name.clone(), self.var_for_function(&parameter.name, span)?));
                }
                Some(Name::Buffer(id)) => inputs.push(self.buffer_for_function(id, span)?),
                None if parameter.is_optional => {}
                None => {
                    let buffers = self.workspace.buffers.iter().map(|(name, _)| name.as_str());
                    let known = buffers.chain(self.vars.iter().map(|(name, _)| name.as_str()));
                    let mut error = unknown_name("name", &parameter.name, known);
                    error.message = format!("`{name}` takes `{}`, which is no buffer or var", parameter.name);
                    return self.refuse(span, error);
                }
            }
        }
        // Only the function's own name counts, so that moving its file changes no random values.
        let own_name = python::split_name(&name)?.1;
        let [a, b, c, d, ..] = ContentId::of(own_name.as_bytes()).0;
        let seed = u32::from_le_bytes([a, b, c, d]) ^ self.context.salt.unwrap_or(0) as u32;
        let function = Function { name, folder: signature.folder.clone(), vars, seed, timeout };
        Some(Bound { function, watched_files, signature, inputs })
    }

    fn var_for_function(&mut self, name: &str, span: Span) -> Option<Var> {
        match self.var_named(name)? {
            VarValue::Now(Value::Number(number)) => Some(Var::Number(*number)),
            VarValue::Now(Value::Text(text)) => Some(Var::Text(text.clone())),
            VarValue::Late(_) => {
                let message = format!("a function cannot take `{name}`, which depends on the loaded kernel");
                self.refuse(span, Diagnostic::error(Code::InvalidValue, message))
            }
        }
    }

    fn buffer_for_function(&mut self, id: BufferId, span: Span) -> Option<BufferId> {
        self.resolve(Name::Buffer(id))?;
        let Some(buffer) = self.buffer_states[id].known() else {
            let message = format!("`{}` cannot be made from itself", self.workspace.buffers[id.0].0.value);
            return self.refuse(span, Diagnostic::error(Code::CircularDefinition, message));
        };
        let init = &self.allocations[buffer.slice.allocation].init;
        if buffer.element == Element::Pointer || matches!(init, Init::Pointers(_)) {
            let message =
                format!("a function cannot take `{}`, which holds the device's addresses", buffer.name);
            return self.refuse(span, Diagnostic::error(Code::InvalidBuffer, message));
        }
        Some(id)
    }
}
