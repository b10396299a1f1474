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

/* The slot of a field or an array element that is there, or NULL. */
static inline TValue *present(const TValue *table, const TValue *key) {
  const TValue *slot;
  if (!ttistable(table)) return NULL;
  if (ttisstring(key)) {
    slot = luaH_getstr(hvalue(table), rawtsvalue(key));
  } else if (ttisnumber(key) && nvalue(key) >= 1 && nvalue(key) <= hvalue(table)->sizearray) {
    int index = (int)nvalue(key);
    if (index != nvalue(key)) return NULL;
    slot = &hvalue(table)->array[index - 1];
  } else {
    return NULL;
  }
  return ttisnil(slot) ? NULL : (TValue *)slot;
}

static inline int ebb_get(const TValue *table, const TValue *key, StkId result) {
  const TValue *slot = present(table, key);
  if (slot) *result = *slot;
  return slot != NULL;
}

static inline int ebb_set(lua_State *L, const TValue *table, const TValue *key, const TValue *value) {
  TValue *slot = present(table, key);
  if (!slot || is_read_only(hvalue(table))) return 0;
  *slot = *value;
  luaC_barriert(L, hvalue(table), value);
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
