# A worker of about 200 requests a second. field.h describes the arguments and the truth.
#
#     leak      a constant's array gains a chain of small objects for each request
#     healthy   it keeps the newest
require "json"
require "etc"

MAX_SECONDS = 900
Event = Struct.new(:number, :cause)
HISTORY = []

srand(Integer(ARGV[0]))
LEAKS = ARGV[1] != "healthy"
PER_SECOND = rand(150..250)
EVENTS = rand(30..60)

def record_events
  HISTORY << (1..EVENTS).reduce(nil) { |cause, number| Event.new(number, cause) }
  HISTORY.shift if !LEAKS && HISTORY.size > 1000
end

def render_page
  JSON.generate((1..30).map { |id| { id: id, name: "item #{id}" } })
end

def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)

def resident_bytes = File.read("/proc/self/statm").split[1].to_i * Etc.sysconf(Etc::SC_PAGESIZE)

# The collector keeps free slots in proportion to the live ones, so a leak costs more than its objects.
before = resident_bytes
requests = 60 * PER_SECOND
requests.times do
  record_events
  render_page
end
bytes_per_request = LEAKS ? (resident_bytes - before) / requests : 0

$stdout.sync = true
puts "ready"
start = last = now
due = 0
while last - start < MAX_SECONDS
  if IO.select([$stdin], nil, nil, 0.005)
    break unless $stdin.gets

    puts JSON.generate(requests: requests, leaked_bytes: requests * bytes_per_request, innocent: [])
  end
  time = now
  due += PER_SECOND * [time - last, 0.1].min
  last = time
  while due >= 1
    record_events
    render_page
    due -= 1
    requests += 1
  end
end
