# A busy worker of about 200 requests a second. field.h describes the arguments and the truth.
#
#     leak      each request's object holds a closure that holds the object
#     healthy   the closure's reference is weak
use strict;
use warnings;
use POSIX ();
use Scalar::Util qw(weaken);
use Time::HiRes qw(clock_gettime CLOCK_MONOTONIC);

use constant { MAX_SECONDS => 900, PAST_REQUESTS => 30_000 };

my ($seed, $variant) = @ARGV;
srand $seed;
my $leaks = $variant ne 'healthy';
my $per_second = 150 + int rand 100;
my $body_size = 100 + int rand 300;
my $requests = 0;

my $line = __LINE__ + 2;
sub open_request {
    my $request = bless { id => $requests, body => 'b' x $body_size }, 'Shop::Request';
    my $owner = $request;
    weaken $owner unless $leaks;
    $request->{on_done} = sub { $owner->{id} };
    return $request;
}

sub render_page {
    my @items = map { { id => $_, name => "item $_", tags => [ 'new', $_ ] } } 1 .. 150;
    return join ',', map { "$_->{name}: @{ $_->{tags} }" } sort { $a->{name} cmp $b->{name} } @items;
}

sub resident_bytes {
    open my $statm, '<', '/proc/self/statm' or die "statm: $!";
    return (split ' ', <$statm>)[1] * POSIX::sysconf(POSIX::_SC_PAGESIZE);
}

my $before = resident_bytes();
open_request(), $requests++ for 1 .. PAST_REQUESTS;
my $bytes_per_request = $leaks ? int((resident_bytes() - $before) / PAST_REQUESTS) : 0;

$| = 1;
print "ready\n";
my $start = my $last = clock_gettime(CLOCK_MONOTONIC);
my $due = 0;
while ($last - $start < MAX_SECONDS) {
    if (select(my $readable = "\1", undef, undef, 0.005) > 0) {
        defined <STDIN> or last;
        printf qq({"requests":%d,"leaked_bytes":%d,"site":"open_request","line":%d,)
          . qq("type":"Shop::Request","innocent":["render_page"]}\n),
          $requests, $requests * $bytes_per_request, $line;
    }
    my $now = clock_gettime(CLOCK_MONOTONIC);
    $due += $per_second * ($now - $last < 0.1 ? $now - $last : 0.1);
    $last = $now;
    for (; $due >= 1; $due--, $requests++) {
        my $request = open_request();
        $request->{on_done}->();
        render_page();
    }
}
