//! Compiles `function (o) { return o.x * o.y; }` with Cranelift.
//!
//! Cranelift cannot take a site's bytes, and its patchable calls cannot return a value. That leaves
//! two ways to embed, and the function uses one for each load: `o.x` tests a cell inline, and
//! `o.y` calls a stub.

use anyhow::Result;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, AbiParam, InstBuilder, MemFlagsData, Signature};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use icpatch::{Cache, CellSite, CellTable, Form, InlineCell, Kind, Name, Position, SiteId};

use crate::objects::{MAP, NO_MAP, Value, Vm};

/// The compiled function. Its code holds the addresses of the cache, a cell and a stub.
pub struct Area<'a> {
    code: unsafe extern "sysv64" fn(u64) -> i64,
    cache: &'a Cache<Vm>,
    cells: CellTable<Vm>,
    stub: SiteId,
}

impl<'a> Area<'a> {
    pub fn compile(cache: &'a Cache<Vm>) -> Result<Self> {
        let cells = cache.cell_table(1);
        let template = cache.template(Form::callable(Kind::Load))?;
        let stub = cache.callable(&template, Name('y'.into()), "area", Position::new(1, 31))?;

        let mut module = JITModule::new(JITBuilder::new(default_libcall_names())?);
        let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
        context.func.signature = signature(1);
        let mut b = FunctionBuilder::new(&mut context.func, &mut scratch);
        let entry = b.create_block();
        b.append_block_params_for_function_params(entry);
        b.switch_to_block(entry);
        let object = b.block_params(entry)[0];
        let x = load_through_cell(&mut b, cache, &cells[0], object);
        let y = call(&mut b, stub.address(), &[object]);
        let [x, y] = [x, y].map(|tagged| b.ins().sshr_imm_u(tagged, 1_i64));
        let product = b.ins().imul(x, y);
        b.ins().return_(&[product]);
        b.seal_all_blocks();
        b.finalize(module.target_config());

        let id = module.declare_anonymous_function(&context.func.signature)?;
        module.define_function(id, &mut context)?;
        module.finalize_definitions()?;
        let address: *const u8 = module.get_finalized_function(id);
        // SAFETY: the code has this signature, and dropping a `JITModule` leaves its code mapped.
        let code = unsafe {
            std::mem::transmute::<*const u8, unsafe extern "sysv64" fn(u64) -> i64>(address)
        };
        Ok(Self { code, cache, cells, stub: stub.sites()[0] })
    }

    /// The cell's site and the stub's. The cell has none until its first run.
    pub fn sites(&self) -> Option<[SiteId; 2]> {
        Some([self.cache.site_of(&self.cells[0])?, self.stub])
    }

    pub fn call(&self, value: Value) -> i64 {
        // SAFETY: the cache is alive and on this thread, and the argument is a value of the VM's.
        unsafe { (self.code)(value.word()) }
    }
}

/// ```text
///     if object & 1 == 0 and object.map ^ NO_MAP == cell[FIELD_GUARD]:
///         object[cell[SLOT]]
///     else:
///         load_x(cache, cell, object)
/// ```
fn load_through_cell(
    b: &mut FunctionBuilder,
    cache: &Cache<Vm>,
    cell: &InlineCell,
    object: ir::Value,
) -> ir::Value {
    let [check, hit, miss, done] = std::array::from_fn(|_| b.create_block());
    let result = b.append_block_param(done, I64);
    // Not `readonly`: a miss writes to the cell.
    let flags = MemFlagsData::trusted();
    let cell = b.ins().iconst(I64, std::ptr::from_ref(cell) as i64);
    let is_int = b.ins().band_imm_u(object, 1_i64);
    b.ins().brif(is_int, miss, &[], check, &[]);

    b.switch_to_block(check);
    let map = b.ins().uload32(flags, object, MAP);
    let wanted = b.ins().bxor_imm_u(map, i64::from(NO_MAP));
    let guard = b.ins().load(I64, flags, cell, InlineCell::FIELD_GUARD);
    let is_same = b.ins().icmp(IntCC::Equal, wanted, guard);
    b.ins().brif(is_same, hit, &[], miss, &[]);

    b.switch_to_block(hit);
    let offset = b.ins().uload16(I64, flags, cell, InlineCell::SLOT);
    let slot = b.ins().iadd(object, offset);
    let field = b.ins().load(I64, flags, slot, 0);
    b.ins().jump(done, &[field.into()]);

    b.switch_to_block(miss);
    b.set_cold_block(miss);
    let cache = b.ins().iconst(I64, std::ptr::from_ref(cache) as i64);
    let loaded = call(b, load_x as *const () as usize, &[cache, cell, object]);
    b.ins().jump(done, &[loaded.into()]);

    b.switch_to_block(done);
    result
}

/// Tries the cell's other cases, and then asks the host.
///
/// # Safety
///
/// `cell` is in a table of `cache` and runs only here, and `receiver` is a value of the VM's.
unsafe extern "sysv64" fn load_x(cache: &Cache<Vm>, cell: &InlineCell, receiver: u64) -> u64 {
    cache.host().slow_cell_loads.update(|count| count + 1);
    let site = || CellSite::new(Name('x'.into()), "area", Position::new(1, 25));
    // SAFETY: the table keeps the cell in place, and it is always a load of `x`.
    unsafe { cache.at(cell, site).load(receiver) }.value()
}

fn call(b: &mut FunctionBuilder, address: usize, arguments: &[ir::Value]) -> ir::Value {
    let signature = b.import_signature(signature(arguments.len()));
    let callee = b.ins().iconst(I64, address as i64);
    let call = b.ins().call_indirect(signature, callee, arguments);
    b.inst_results(call)[0]
}

/// A System V function from so many words to one.
fn signature(words: usize) -> Signature {
    let mut signature = Signature::new(CallConv::SystemV);
    signature.params = vec![AbiParam::new(I64); words];
    signature.returns = vec![AbiParam::new(I64)];
    signature
}
