//! `bind MODULE.wasm NAME` writes `core/NAME.js`, its types, and `core/NAME_bg.wasm`.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, module, name] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: bind MODULE.wasm NAME".into());
    };
    let mut bindings = wasm_bindgen_cli_support::Bindgen::new();
    bindings.input_path(module).out_name(name).web(true)?.typescript(true);
    Ok(bindings.omit_default_module_path(true).remove_name_section(true).generate("core")?)
}
