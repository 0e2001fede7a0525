<?php
// A worker of about 200 requests a second. field.h describes the arguments and the truth.
//
//     leak      a static array gains an object for each job
//     healthy   it keeps the newest
const MAX_SECONDS = 900;

final class Job
{
    public static array $done = [];

    public function __construct(public string $payload) {}
}

function run_job(int $number, int $size, bool $leaks): void
{
    Job::$done["job $number"] = new Job(str_pad("$number", $size));
    if (!$leaks) {
        unset(Job::$done['job ' . ($number - 1000)]);
    }
}

function render_page(): string
{
    return json_encode(array_map(fn($id) => ['id' => $id, 'name' => "item $id"], range(1, 300)));
}

ini_set('memory_limit', '-1');
mt_srand((int) $argv[1]);
$leaks = $argv[2] !== 'healthy';
$per_second = mt_rand(150, 250);
$size = mt_rand(800, 2000);

$before = memory_get_usage();
for ($requests = 0; $requests < 60 * $per_second; $requests++) {
    run_job($requests, $size, $leaks);
}

echo "ready\n";
$start = $last = hrtime(true) / 1e9;
$due = 0;
while ($last - $start < MAX_SECONDS) {
    [$readable, $none] = [[STDIN], null];
    if (stream_select($readable, $none, $none, 0, 5000)) {
        if (fgets(STDIN) === false) {
            break;
        }
        $leaked = $leaks ? memory_get_usage() - $before : 0;
        echo json_encode(['requests' => $requests, 'leaked_bytes' => $leaked, 'innocent' => []]), "\n";
    }
    $now = hrtime(true) / 1e9;
    $due += $per_second * min($now - $last, 0.1);
    $last = $now;
    for (; $due >= 1; $due--, $requests++) {
        run_job($requests, $size, $leaks);
        render_page();
    }
}
