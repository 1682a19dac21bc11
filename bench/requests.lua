-- Sends the requests in a file in turn, one a line as PATH<tab>HEADER<tab>VALUE<tab>HEADER…
local requests, position, threads = {}, 0, {}
refused = 0

function setup(thread) table.insert(threads, thread) end

function init(args)
  for line in io.lines(args[1]) do
    local headers = { Host = "127.0.0.1" }
    for name, value in line:gmatch("\t([^\t]*)\t([^\t]*)") do headers[name] = value end
    table.insert(requests, wrk.format("GET", line:match("[^\t]*"), headers))
  end
end

function request()
  position = position % #requests + 1
  return requests[position]
end

function response(status)
  if status ~= 200 then refused = refused + 1 end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  for _, thread in ipairs(threads) do failed = failed + thread:get("refused") end
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3, failed)
end
