/* Keeps a script inside the memory that it was granted, and lets it be stopped.
 *
 * Lua 5.1 cannot collect garbage inside its allocator, where objects may be half built or not yet anchored. So
 * whatever can take much memory at once first calls `ebb_need`, at a point where collecting is safe. Small
 * allocations may overdraw a little, and are paid for by a full collection at Lua's next regular step. */

/* From Rust. */
size_t ebb_raise_ceiling(size_t wanted);
size_t ebb_overdraft(void);
int ebb_must_stop(lua_State *L);

/* Jumps, calls and the like between two questions about stopping. */
#define STEPS_PER_POLL 4096
#define BYTES_PER_STEP 16
/* Above this, a string is too large to count on the overdraft. */
#define SMALL_STRING 1024
#define KEPT_BUFFER (64 << 10)
/* The C stack that one pattern match may take, which is all that Redis has. */
#define MATCH_STACK (8 << 20)

#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define COLD __attribute__((cold, noinline))

static const struct ebb_Limits ebb_no_limits = {.ceiling = SIZE_MAX / 2, .steps = STEPS_PER_POLL};

/* Outside a protected call an error would end the process, so nothing is refused there. */
static int may_fail(lua_State *L) {
  return L->errorJmp != NULL;
}

static COLD void poll_host(lua_State *L) {
  if (!may_fail(L)) return;
  if (ebb_must_stop(L)) {
    /* No steps are granted, so the first one after any `pcall` raises the error again. */
    setnilvalue(L->top++);
    luaD_throw(L, LUA_ERRRUN);
  }
  G(L)->limits.steps = STEPS_PER_POLL;
}

static inline void ebb_spend(lua_State *L, ptrdiff_t steps) {
  if (unlikely((G(L)->limits.steps -= steps) < 0)) poll_host(L);
}

/* For work on `bytes` at a point where no error may be raised. */
static inline void ebb_owe(lua_State *L, ptrdiff_t bytes) {
  G(L)->limits.steps -= bytes / BYTES_PER_STEP;
}

#define ebb_before_jump(L, pc) \
  if (unlikely(--G(L)->limits.steps < 0)) { L->savedpc = (pc); poll_host(L); }

static inline size_t used(global_State *g) {
  return g->totalbytes + g->limits.outside;
}

static inline int ebb_has_room(lua_State *L, size_t bytes) {
  struct ebb_Limits *limits = &G(L)->limits;
  size_t wanted = used(G(L)) + bytes;
  return !unlikely(wanted > limits->ceiling) || wanted <= (limits->ceiling = ebb_raise_ceiling(wanted));
}

static COLD void collect_for(lua_State *L, size_t bytes) {
  global_State *g = G(L);
  if (!may_fail(L)) return;
  g->limits.is_overdrawn = 0;
  g->limits.stacks_must_stay = 1;
  luaC_fullgc(L);
  g->limits.stacks_must_stay = 0;
  /* Without a margin, a heap that is nearly all alive would be collected again at every allocation. */
  if (!ebb_has_room(L, bytes + g->totalbytes / 32)) luaD_throw(L, LUA_ERRMEM);
}

/* Everything in use must be on the stack. Pointers into the stack stay valid. */
static inline void ebb_need(lua_State *L, size_t bytes) {
  if (!ebb_has_room(L, bytes)) collect_for(L, bytes);
}

static COLD void overdraw(lua_State *L, size_t bytes) {
  global_State *g = G(L);
  g->limits.is_overdrawn = 1;
  g->GCthreshold = 0;
  if (may_fail(L) && used(g) + bytes > g->limits.ceiling + ebb_overdraft()) luaD_throw(L, LUA_ERRMEM);
}

/* A block that grows may be copied, so all of its new size counts. */
static inline void ebb_admit(lua_State *L, size_t bytes) {
  if (!ebb_has_room(L, bytes)) overdraw(L, bytes);
}

/* Returns whether a full collection took the step's place. */
static int ebb_before_step(lua_State *L) {
  ebb_spend(L, 16);
  if (!G(L)->limits.is_overdrawn || !may_fail(L)) return 0;
  collect_for(L, 0);
  return 1;
}

static inline void ebb_before_string(lua_State *L, size_t len) {
  ebb_spend(L, 1 + len / BYTES_PER_STEP);
  if (len > SMALL_STRING) ebb_need(L, sizeof(TString) + len + 1);
}

/* The text is put together in a buffer, and then copied. */
static inline void ebb_before_concat(lua_State *L, size_t len) {
  ebb_owe(L, len);
  if (len > SMALL_STRING) ebb_need(L, sizeof(TString) + 2 * len + 1);
}

static inline void ebb_after_concat(lua_State *L) {
  if (unlikely(luaZ_sizebuffer(&G(L)->buff) > KEPT_BUFFER)) luaZ_freebuffer(L, &G(L)->buff);
}

static inline size_t ebb_table_bytes(size_t elements, size_t fields) {
  return elements * sizeof(TValue) + (fields ? sizeof(Node) << ceillog2(fields) : 0);
}

/* The caller may hold the only reference to the table or the key. A stack always has spare slots for them. */
static inline void ebb_before_rehash(lua_State *L, Table *table, const TValue *key, int elements, int fields) {
  size_t bytes = ebb_table_bytes(elements > table->sizearray ? elements : 0, fields);
  ebb_owe(L, bytes);
  if (ebb_has_room(L, bytes)) return;
  sethvalue(L, L->top, table);
  setobj2s(L, L->top + 1, key);
  L->top += 2;
  collect_for(L, bytes);
  L->top -= 2;
}

static inline void ebb_before_frame(lua_State *L, size_t slots) {
  if (unlikely(L->stack_last - L->top <= (ptrdiff_t)slots))
    ebb_need(L, (2 * L->stacksize + slots) * sizeof(TValue) + 2 * L->size_ci * sizeof(CallInfo));
}

static COLD void grow_frame(lua_State *L) {
  if (!lua_checkstack(L, LUA_MINSTACK) && may_fail(L)) luaG_runerror(L, "stack overflow");
}

static inline void ebb_pushed(lua_State *L) {
  if (unlikely(++L->top > L->ci->top)) grow_frame(L);
}

/* `outermost` is a variable of the function that began the match. */
static inline void ebb_check_depth(lua_State *L, const void *outermost) {
  if (unlikely((const char *)outermost - (const char *)__builtin_frame_address(0) > MATCH_STACK))
    luaL_error(L, "pattern too complex");
}
