-- Turns Lua's globals into the ones that a script finds in Redis, and makes them read-only.
local natives, is_library = ...
local globals, pairs, type, getmetatable, set_read_only = _G, pairs, type, getmetatable, natives.set_read_only

local function extend(table, additions)
    for name, value in pairs(additions) do
        table[name] = value
    end
    return table
end

local function freeze(table, seen)
    if type(table) == "table" and not seen[table] then
        seen[table] = true
        set_read_only(table, true)
        freeze(getmetatable(table), seen)
        for _, member in pairs(table) do
            freeze(member, seen)
        end
    end
end

dofile, loadfile, print, getfenv, setfenv, newproxy = nil
math.random, math.randomseed, string.rep = natives.random, natives.randomseed, natives.rep
bit, cjson, struct = natives.bit, natives.cjson, natives.struct
cmsgpack = extend(natives.cmsgpack, {
    _NAME = "cmsgpack",
    _VERSION = "lua-cmsgpack 0.4.0",
})
local loading = {
    log = natives.redis.log,
    LOG_DEBUG = 0,
    LOG_VERBOSE = 1,
    LOG_NOTICE = 2,
    LOG_WARNING = 3,
    REDIS_VERSION = "7.4.0",
    REDIS_VERSION_NUM = 0x070400,
}
redis = extend(extend(natives.redis, loading), { REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3 })
server = redis

local strict = { __index = natives.refuse_global }
setmetatable(globals, strict)
freeze(getmetatable(""), {})
if not is_library then
    return freeze(globals, {})
end

redis.replicate_commands, redis.breakpoint, redis.debug = nil
loading.register_function = natives.register_function
setmetatable(loading, strict)
local all = extend({}, globals)
for name in pairs(all) do
    globals[name] = nil
end
extend(globals, { redis = loading, server = loading })
freeze(all, {})

return function()
    set_read_only(globals, false)
    set_read_only(extend(globals, all), true)
end
