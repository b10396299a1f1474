/* Lua as one unit, less all that reaches files, and what `src/vm/ffi.rs` needs beyond its API. */

#define _GNU_SOURCE
#define luaall_c
#define LUA_CORE
#define LUA_USE_ULONGJMP

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct ebb_Limits {
  /* What the heap and `outside` may come to before the host is asked again. */
  size_t ceiling;
  /* What the run holds in buffers that are not Lua's. */
  size_t outside;
  ptrdiff_t steps;
  unsigned char is_overdrawn, stacks_must_stay;
};

#include "lua.h"
#include "lauxlib.h"
#include "ldebug.h"
#include "ldo.h"
#include "lgc.h"
#include "lmem.h"
#include "lstate.h"
#include "ltable.h"

#include "supervision.h"
#include "values.h"

#include "lapi.c"
#include "lcode.c"
#include "ldebug.c"
#include "ldo.c"
#include "ldump.c"
#include "lfunc.c"
#include "lgc.c"
#include "llex.c"
#include "lmem.c"
#include "lobject.c"
#include "lopcodes.c"
#include "lparser.c"
#include "lstate.c"
#include "lstring.c"
#include "ltable.c"
#include "ltm.c"
#include "lundump.c" /* Only for the header that `string.dump` writes. */
#include "lvm.c"
#include "lzio.c"

#include "lauxlib.c"
#include "lbaselib.c"
#include "lmathlib.c"
#include "lstrlib.c"
#include "ltablib.c"

static int os_clock(lua_State *L) {
  lua_pushnumber(L, (double)clock() / CLOCKS_PER_SEC);
  return 1;
}

void ebb_open_libraries(lua_State *L) {
  static const lua_CFunction openers[] = {luaopen_base, luaopen_table, luaopen_string, luaopen_math};
  static const luaL_Reg os[] = {{"clock", os_clock}, {NULL, NULL}};
  for (size_t index = 0; index < sizeof openers / sizeof *openers; index++) {
    lua_pushcfunction(L, openers[index]);
    lua_call(L, 0, 0);
  }
  luaL_register(L, "os", os);
  lua_pop(L, 1);
}

/* Runs `work` under limits, with the error handler in the first slot. On failure the error is pushed. */
int ebb_protect(lua_State *L, Pfunc work, void *data, size_t ceiling) {
  global_State *g = G(L);
  g->limits.ceiling = ceiling;
  int status = luaD_pcall(L, work, data, savestack(L, L->top), savestack(L, L->base));
  g->limits = ebb_no_limits;
  /* What a script does to the collector ends with it. */
  g->gcpause = LUAI_GCPAUSE;
  g->gcstepmul = LUAI_GCMUL;
  if (g->GCthreshold > 2 * g->totalbytes + 2 * EBB_GARBAGE_ALLOWED) g->GCthreshold = g->totalbytes;
  return status;
}

size_t ebb_heap_bytes(lua_State *L) {
  return G(L)->totalbytes;
}

/* Frees all garbage and all spare room, between runs. */
void ebb_shrink(lua_State *L) {
  stringtable *strings = &G(L)->strt;
  int buckets = MINSTRTABSIZE;
  L->ci->top = L->top + LUA_MINSTACK;
  luaC_fullgc(L);
  luaD_reallocstack(L, cast_int(L->ci->top - L->stack) + BASIC_STACK_SIZE);
  luaD_reallocCI(L, BASIC_CI_SIZE);
  while ((lu_int32)buckets < strings->nuse) buckets *= 2;
  if (buckets < strings->size) luaS_resize(L, buckets);
}

void ebb_charge(lua_State *L, size_t bytes) {
  ebb_need(L, bytes);
  G(L)->limits.outside += bytes;
}

void ebb_discharge(lua_State *L, size_t bytes) {
  G(L)->limits.outside -= bytes;
}

void ebb_spend_steps(lua_State *L, ptrdiff_t steps) {
  ebb_spend(L, steps);
}

/* The source and line of the function at `level`, or of its caller if it is not written in Lua. */
const char *ebb_position(lua_State *L, int level, int *line) {
  lua_Debug frame;
  if (!lua_getstack(L, level, &frame)) return NULL;
  lua_getinfo(L, "Sl", &frame);
  if (*frame.what == 'C') {
    if (!lua_getstack(L, level + 1, &frame)) return NULL;
    lua_getinfo(L, "Sl", &frame);
  }
  *line = frame.currentline;
  return frame.source;
}

static Table *table_at(lua_State *L, int slot) {
  StkId value = L->base + slot - 1;
  if (slot <= 0 || value >= L->top || !ttistable(value)) abort();
  return hvalue(value);
}

static int push(lua_State *L, const TValue *value) {
  int type = ttype(value);
  setobj2s(L, L->top, value);
  ebb_pushed(L);
  return type;
}

static void pop_into(lua_State *L, Table *table, TValue *slot) {
  L->top--;
  setobj2t(L, slot, L->top);
  luaC_barriert(L, table, L->top);
}

void ebb_set_read_only(lua_State *L, int slot, int read_only) {
  Table *table = table_at(L, slot);
  table->marked = (table->marked & ~bitmask(READ_ONLY_BIT)) | (read_only ? bitmask(READ_ONLY_BIT) : 0);
}

int ebb_push_table(lua_State *L, int elements) {
  lua_createtable(L, elements, 0);
  return lua_gettop(L);
}

int ebb_push_element(lua_State *L, int slot, int index) {
  ebb_spend(L, 1);
  return push(L, luaH_getnum(table_at(L, slot), index));
}

int ebb_push_field(lua_State *L, int slot, const char *name, size_t len) {
  return push(L, luaH_getstr(table_at(L, slot), luaS_newlstr(L, name, len)));
}

void ebb_set_element(lua_State *L, int slot, int index) {
  Table *table = ebb_writable(L, table_at(L, slot));
  pop_into(L, table, luaH_setnum(L, table, index));
}

/* This one writes to a read-only table too. */
void ebb_set_field(lua_State *L, int slot, const char *name, size_t len) {
  Table *table = table_at(L, slot);
  table->flags = 0;
  pop_into(L, table, luaH_setstr(L, table, luaS_newlstr(L, name, len)));
}

/* Pushes the first key and value from `cursor` on, in the order of `next`. Returns the cursor after them, or 0. */
int ebb_push_entry(lua_State *L, int slot, int cursor) {
  Table *table = table_at(L, slot);
  for (; cursor < table->sizearray; cursor++) {
    ebb_spend(L, 1);
    if (ttisnil(&table->array[cursor])) continue;
    lua_pushnumber(L, cursor + 1);
    push(L, &table->array[cursor]);
    return cursor + 1;
  }
  for (; cursor - table->sizearray < sizenode(table); cursor++) {
    Node *node = gnode(table, cursor - table->sizearray);
    ebb_spend(L, 1);
    if (ttisnil(gval(node))) continue;
    push(L, key2tval(node));
    push(L, gval(node));
    return cursor + 1;
  }
  return 0;
}

int ebb_may_have_fields(lua_State *L, int slot) {
  return table_at(L, slot)->node != dummynode;
}

/* How many elements there are before the first nil. */
int ebb_sequence_len(lua_State *L, int slot) {
  Table *table = table_at(L, slot);
  int len = 0;
  while (!ttisnil(luaH_getnum(table, len + 1))) len++;
  return len;
}

int ebb_is_read_only(lua_State *L, int slot) {
  return is_read_only(table_at(L, slot));
}

/* The code of a function that is written in Lua, or NULL. */
const Proto *ebb_code(lua_State *L, int slot) {
  const TValue *value = index2adr(L, slot);
  return isLfunction(value) ? clvalue(value)->l.p : NULL;
}

/* The functions that are written directly inside `code`, in their order, and then NULL. */
const Proto *ebb_inner_code(const Proto *code, int index) {
  return index < code->sizep ? code->p[index] : NULL;
}

static int assigns_upvalue(const Proto *code, int upvalue) {
  for (const Instruction *at = code->code; at < code->code + code->sizecode; at++) {
    OpCode operation = GET_OPCODE(*at);
    if (operation == OP_SETUPVAL && GETARG_B(*at) == upvalue) return 1;
    /* Its count stands in place of the next instruction. */
    if (operation == OP_SETLIST && GETARG_C(*at) == 0) at++;
    if (operation != OP_CLOSURE) continue;
    /* One instruction follows for each upvalue of the inner function, and says where that comes from. */
    const Proto *inner = code->p[GETARG_Bx(*at)];
    for (int index = 0; index < inner->nups; index++) {
      at++;
      if (GET_OPCODE(*at) == OP_GETUPVAL && GETARG_B(*at) == upvalue && assigns_upvalue(inner, index)) return 1;
    }
  }
  return 0;
}

/* Pushes an upvalue of a function, and returns whether the function may assign to it. Past the last, returns -1. */
int ebb_push_upvalue(lua_State *L, int slot, int index) {
  if (!lua_getupvalue(L, slot, index + 1)) return -1;
  const Proto *code = ebb_code(L, slot);
  return code ? assigns_upvalue(code, index) : lua_tocfunction(L, slot) == gmatch_aux;
}
