/* Read-only tables, and short ways through Lua's most common operations. */

/* From Rust. */
unsigned ebb_hash(const char *bytes, size_t len);
void ebb_print_number(char *text, double number);

/* Longer strings get a faster hash than Redis's. */
#define EBB_LONG_STRING 128
#define EBB_GARBAGE_ALLOWED (64 << 10)
/* The collector neither uses nor changes this bit of an object's marks. */
#define READ_ONLY_BIT 7

static inline int is_read_only(const Table *table) {
  return testbit(table->marked, READ_ONLY_BIT);
}

static inline Table *ebb_writable(lua_State *L, Table *table) {
  if (unlikely(is_read_only(table))) luaG_runerror(L, "Attempt to modify a readonly table");
  return table;
}

/* Commands raise their errors as tables, but `pcall` hands out the text. */
static void ebb_unwrap_error(lua_State *L) {
  if (!lua_istable(L, -1)) return;
  lua_getfield(L, -1, "err");
  if (lua_isstring(L, -1)) lua_replace(L, -2);
}

/* The slot of a field or an array element. For any other key, and for a field that has no slot, Lua's one nil. */
static inline const TValue *slot_of(Table *table, const TValue *key) {
  if (ttisstring(key)) return luaH_getstr(table, rawtsvalue(key));
  if (ttisnumber(key) && nvalue(key) >= 1 && nvalue(key) <= table->sizearray && (int)nvalue(key) == nvalue(key))
    return &table->array[(int)nvalue(key) - 1];
  return luaO_nilobject;
}

/* These return 0, having changed nothing, if Lua must take its own way. */

static inline int ebb_get(const TValue *table, const TValue *key, StkId result) {
  if (!ttistable(table)) return 0;
  const TValue *slot = slot_of(hvalue(table), key);
  if (ttisnil(slot)) return 0;
  *result = *slot;
  return 1;
}

static inline int ebb_set(lua_State *L, const TValue *target, const TValue *key, const TValue *value) {
  if (!ttistable(target) || is_read_only(hvalue(target))) return 0;
  Table *table = hvalue(target);
  TValue *slot = (TValue *)slot_of(table, key);
  if (ttisnil(slot) && (slot == luaO_nilobject || table->metatable || !ttisnumber(key))) return 0;
  *slot = *value;
  luaC_barriert(L, table, value);
  return 1;
}

static int ipairsaux(lua_State *L), luaB_next(lua_State *L), luaB_tonumber(lua_State *L), math_floor(lua_State *L);

static inline lua_CFunction c_function(const TValue *value) {
  return iscfunction(value) ? clvalue(value)->c.f : NULL;
}

/* One turn of a loop over `ipairs` or `pairs`. `call` holds the iterator, the table and the last key. */
static inline int ebb_iterate(lua_State *L, StkId call, int variables) {
  lua_CFunction iterator = c_function(call);
  if (variables > 2 || !ttistable(call + 1)) return 0;
  Table *table = hvalue(call + 1);
  if (iterator == ipairsaux && ttisnumber(call + 2) && nvalue(call + 2) >= 0 && nvalue(call + 2) < table->sizearray) {
    int last = (int)nvalue(call + 2);
    if (ttisnil(&table->array[last])) return 0;
    setnvalue(call, last + 1);
    call[1] = table->array[last];
    return 1;
  }
  /* Anything else as the key raises an error, whose text must not have a position. */
  if (iterator != luaB_next || !(ttisnil(call + 2) || slot_of(table, call + 2) != luaO_nilobject)) return 0;
  call[0] = call[2];
  if (!luaH_next(L, table, call)) setnilvalue(call);
  return 1;
}

/* A call with one argument and one result. */
static inline int ebb_call(StkId call) {
  lua_CFunction function = c_function(call);
  double number = 0;
  if (function == math_floor && ttisnumber(call + 1)) {
    number = floor(nvalue(call + 1));
  } else if (function == luaB_tonumber && ttisnumber(call + 1)) {
    number = nvalue(call + 1);
  } else if (function != luaB_tonumber || !ttisstring(call + 1) || tsvalue(call + 1)->len > 32 ||
             !luaO_str2d(svalue(call + 1), &number)) {
    return 0;
  }
  setnvalue(call, number);
  return 1;
}

#define ebb_compare(operator, otherwise, left, right) \
  (ttisnumber(left) && ttisnumber(right) ? nvalue(left) operator nvalue(right) : otherwise(L, left, right))

static inline double ebb_read_number(const char *text, char **end) {
  const char *digit = text;
  int64_t value = 0;
  while (*digit >= '0' && *digit <= '9' && digit - text < 15) value = value * 10 + (*digit++ - '0');
  if (*digit != '\0') return strtod(text, end);
  *end = (char *)digit;
  return (double)value;
}
