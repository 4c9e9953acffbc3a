-- For wrk with one thread. Arguments: the kind of load, a prefix that makes triples new, and a count to stop at or 0.

local thread
function setup(its) thread = its end

local kind, prefix, enough, read
local sent, answered = 0, 0
real, fallbacks, throttled, failed = 0, 0, 0, 0

function init(args)
  kind, prefix, enough = args[1], args[2], tonumber(args[3])
  read = wrk.format()
end

function request()
  sent = sent + 1
  if kind == "read" or (kind == "mixed" and sent % 10 ~= 0) then return read end
  local name = prefix .. ":" .. sent
  local body = '{"subject":"' .. name .. '","predicate":"bench:is","object":"' .. name .. '"}'
  return wrk.format("POST", "/api/v1/triples", { ["Content-Type"] = "application/json" }, body)
end

function response(status, headers)
  if status == 429 then throttled = throttled + 1
  elseif status < 200 or status > 299 then failed = failed + 1
  elseif headers["X-Cortex-Fallback"] or headers["x-cortex-fallback"] then fallbacks = fallbacks + 1
  else real = real + 1 end
  answered = answered + 1
  if answered == enough then
    wrk.thread:stop()
    print("enough")
    io.stdout:flush()
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"seconds":%f,"real":%d,"fallbacks":%d,"throttled":%d,"failed":%d,"p99_ms":%f}',
    summary.duration / 1e6, thread:get("real"), thread:get("fallbacks"), thread:get("throttled"),
    thread:get("failed") + errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(99) / 1000))
end
