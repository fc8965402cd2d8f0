-- For wrk, with one thread. Arguments: `replay FILE REQUEST_BYTES OFFSET` or `read PATH LAST TOKEN`.
-- luacheck: globals wrk setup init request done taken

local worker, build
taken = 0

function setup(thread)
  worker = thread
end

function init(args)
  if args[1] == "replay" then
    local file = assert(io.open(args[2], "rb"))
    file:seek("set", tonumber(args[4]))
    local size = tonumber(args[3])
    build = function()
      return assert(file:read(size), "ran out of signed deliveries; raise MOST_A_SECOND")
    end
  else
    local start, last = "GET " .. args[2], tonumber(args[3])
    local rest = " HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer " .. args[4] .. "\r\n\r\n"
    math.randomseed(os.time())
    build = function()
      return start .. math.random(last) .. rest
    end
  end
end

function request()
  taken = taken + 1
  return build()
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"taken": %d, "answered": %d, "seconds": %f, "p99_ms": %f, "errors": %d}',
    worker:get("taken"), summary.requests, summary.duration / 1e6, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
