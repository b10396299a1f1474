//! What is changed in Lua's sources. The names that begin with `ebb_` are defined in `lua/`.

/// A file, a text that it has exactly once, and what replaces that. `@@` stands for the old text.
pub const ALL: &[(&str, &str, &str)] = &[
    ("lstate.h", "  lu_mem GCthreshold;", "@@ struct ebb_Limits limits;"),
    ("lstate.c", "  g->frealloc = f;", "@@ g->limits = ebb_no_limits;"),
    // As in Redis, there are read-only tables, no bytecode is loaded, `pcall` gives a command's error as text, and a
    // long string may hold `[[`.
    ("lvm.c", "TValue *oldval = luaH_set(L, h, key);", "TValue *oldval = luaH_set(L, ebb_writable(L, h), key);"),
    ("lapi.c", "luaH_set(L, hvalue(t), L->top-2)", "luaH_set(L, ebb_writable(L, hvalue(t)), L->top-2)"),
    ("lapi.c", "luaH_setnum(L, hvalue(o), n)", "luaH_setnum(L, ebb_writable(L, hvalue(o)), n)"),
    ("lapi.c", "hvalue(obj)->metatable = mt;", "ebb_writable(L, hvalue(obj))->metatable = mt;"),
    ("ldo.c", "((c == LUA_SIGNATURE[0]) ? luaU_undump : luaY_parser)", "luaY_parser"),
    ("lbaselib.c", "status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);", "@@ if (status) ebb_unwrap_error(L);"),
    ("luaconf.h", "#define LUA_COMPAT_LSTR\t\t1", ""),
    // Redis hashes every byte of a string. The same hash gives `pairs` and cjson the same order.
    (
        "lstring.c",
        "size_t step = (l>>5)+1;",
        "size_t step = 1; if (l > EBB_LONG_STRING) { h = ebb_hash(str, l); step += l; }",
    ),
    // Memory is asked for before it is taken. Where much may be taken at once, garbage is collected first if need be.
    ("lmem.c", "  block = (*g->frealloc)(g->ud, block, osize, nsize);", "if (nsize > osize) ebb_admit(L, nsize); @@"),
    ("lgc.c", "  l_mem lim = (GCSTEPSIZE/100) * g->gcstepmul;", "@@ if (ebb_before_step(L)) return;"),
    ("lgc.c", "  if (L->size_ci > LUAI_MAXCALLS)", "if (G(L)->limits.stacks_must_stay || L->size_ci > LUAI_MAXCALLS)"),
    ("lapi.c", "setsvalue2s(L, L->top, luaS_newlstr(L, s, len));", "ebb_before_string(L, len); @@"),
    ("lapi.c", "sethvalue(L, L->top, luaH_new(L, narray, nrec));", "ebb_need(L, ebb_table_bytes(narray, nrec)); @@"),
    ("lapi.c", "    if (L->stack_last - L->top <= size)", "ebb_before_frame(L, size); @@"),
    ("ldo.c", "luaD_checkstack(L, p->maxstacksize + p->numparams);", "ebb_before_frame(L, p->maxstacksize); @@"),
    ("ltable.c", "  resize(L, t, nasize, totaluse - na);", "ebb_before_rehash(L, t, ek, nasize, totaluse - na); @@"),
    ("lvm.c", "buffer = luaZ_openspace(L, &G(L)->buff, tl);", "ebb_before_concat(L, tl); @@"),
    ("lvm.c", "setsvalue2s(L, top-n, luaS_newlstr(L, buffer, tl));", "@@ ebb_after_concat(L);"),
    ("lstring.c", "  newhash = luaM_newvector(", "if (!ebb_has_room(L, newsize * sizeof *newhash)) return; @@"),
    // Work is counted in steps, inside library calls too, so that any script can be stopped.
    ("lvm.c", "{(pc) += (i); luai_threadyield(L);}", "{ebb_before_jump(L, pc); (pc) += (i);}"),
    ("ldo.c", "  L->ci->savedpc = L->savedpc;", "@@ ebb_spend(L, 1);"),
    ("lgc.c", "  if (g->gcstate <= GCSpropagate) {", "ebb_owe(L, g->totalbytes); @@"),
    (
        "lvm.c",
        "return l_strcmp(rawtsvalue(l), rawtsvalue(r)) < 0;",
        "return ebb_owe(L, tsvalue(l)->len), l_strcmp(rawtsvalue(l), rawtsvalue(r)) < 0;",
    ),
    (
        "lvm.c",
        "return l_strcmp(rawtsvalue(l), rawtsvalue(r)) <= 0;",
        "return ebb_owe(L, tsvalue(l)->len), l_strcmp(rawtsvalue(l), rawtsvalue(r)) <= 0;",
    ),
    ("lapi.c", "setobj2s(L, L->top, luaH_getnum(hvalue(o), n));", "ebb_spend(L, 1); @@"),
    ("lapi.c", "  more = luaH_next(L, hvalue(t), L->top - 1);", "ebb_spend(L, 1); @@"),
    ("lstrlib.c", "  init: /* using goto's to optimize tail recursion */", "@@ ebb_spend(ms->L, 1);"),
    ("lstrlib.c", "      } while (*p != ']');", "@@ ebb_owe(ms->L, p - start);"),
    ("lstrlib.c", "  switch (*p++) {\n    case L_ESC: {", "const char *start = p; @@"),
    (
        "lstrlib.c",
        "singlematch(uchar(*(s+i)), p, ep))",
        "(ebb_spend(ms->L, ep - p), singlematch(uchar(*(s+i)), p, ep)))",
    ),
    ("lstrlib.c", "    const char *res = match(ms, s, ep+1);", "@@ ebb_owe(ms->L, ep - p);"),
    ("lstrlib.c", "      if (*s == e) {", "ebb_spend(ms->L, 1); @@"),
    ("lstrlib.c", "  len = ms->capture[l].len;", "@@ ebb_owe(ms->L, ms->capture[l].len);"),
    ("lstrlib.c", "lmemfind(s+init, l1-init, p, l2);", "(ebb_owe(L, l1 - init), memmem(s+init, l1-init, p, l2));"),
    // No script may crash the server: by a deep pattern, a chunk's name that is collected, or a count that overflows.
    (
        "lstrlib.c",
        "static const char *match (MatchState *ms, const char *s, const char *p) {",
        "@@ ebb_check_depth(ms->L, ms);",
    ),
    (
        "lparser.c",
        "  luaX_setinput(L, &lexstate, z, luaS_new(L, name));",
        "TString *source = luaS_new(L, name); setsvalue2s(L, L->top, source); incr_top(L);
         luaX_setinput(L, &lexstate, z, source);",
    ),
    ("lparser.c", "  return funcstate.f;", "L->top--; @@"),
    ("llex.c", "    count++;", "if (++count > MAX_INT / 4) luaX_lexerror(ls, \"lexical element too long\", 0);"),
    // A function's stack grows as values are pushed, and holds a million of them where Redis's holds 8,000.
    ("lapi.c", "{api_check(L, L->top < L->ci->top); L->top++;}", "{ebb_pushed(L);}"),
    ("luaconf.h", "#define LUAI_MAXCSTACK\t8000", "#define LUAI_MAXCSTACK 1000000"),
    ("lua.h", "(-10000)", "(-2000000)"),
    ("lua.h", "(-10001)", "(-2000001)"),
    ("lua.h", "(-10002)", "(-2000002)"),
    // Speed: no debug hooks, short ways for the common cases, and fewer collections of a small heap.
    ("lvm.c", "if ((L->hookmask & (LUA_MASKLINE | LUA_MASKCOUNT)) &&", "if (0 &&"),
    ("lvm.c", "Protect(luaV_gettable(L, &g, rb, ra));", "if (!ebb_get(&g, rb, ra)) @@"),
    ("lvm.c", "Protect(luaV_gettable(L, RB(i), RKC(i), ra));", "if (!ebb_get(RB(i), RKC(i), ra)) @@"),
    ("lvm.c", "Protect(luaV_gettable(L, rb, RKC(i), ra));", "if (!ebb_get(rb, RKC(i), ra)) @@"),
    ("lvm.c", "Protect(luaV_settable(L, ra, RKB(i), RKC(i)));", "if (!ebb_set(L, ra, RKB(i), RKC(i))) @@"),
    ("lvm.c", "Protect(luaD_call(L, cb, GETARG_C(i)));", "L->savedpc = pc; if (!ebb_iterate(L, cb, GETARG_C(i))) @@"),
    (
        "lvm.c",
        "        switch (luaD_precall(L, ra, nresults)) {",
        "if (b == 2 && nresults == 1 && ebb_call(ra)) { L->top = L->ci->top; continue; } @@",
    ),
    ("lvm.c", "if (luaV_lessthan(L, RKB(i), RKC(i))", "if (ebb_compare(<, luaV_lessthan, RKB(i), RKC(i))"),
    ("lvm.c", "if (lessequal(L, RKB(i), RKC(i))", "if (ebb_compare(<=, lessequal, RKB(i), RKC(i))"),
    ("lgc.c", "(g->estimate/100) * g->gcpause)", "(g->estimate/100) * g->gcpause + EBB_GARBAGE_ALLOWED)"),
    ("luaconf.h", "sprintf((s), LUA_NUMBER_FMT, (n))", "ebb_print_number((s), (n))"),
    ("luaconf.h", "strtod((s), (p))", "ebb_read_number((s), (p))"),
];
