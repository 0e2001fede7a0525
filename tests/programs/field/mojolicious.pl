# The Mojolicious application of web_clients.py. Its arguments are the seed, `healthy` or nothing,
# and the descriptor to accept on.
use Mojolicious::Lite -signatures;
use Mojo::JSON qw(encode_json);
use POSIX ();
use Scalar::Util qw(weaken);

use constant PAST_REQUESTS => 30_000;

my ($seed, $is_healthy, $listener) = @ARGV;
srand $seed;
my $body_size = 100 + int rand 300;

my $line = __LINE__ + 2;
sub open_order ($path) {
    my $order = bless { path => $path, body => 'b' x $body_size }, 'Shop::Order';
    my $owner = $order;
    weaken $owner if $is_healthy;
    $order->{on_done} = sub { $owner->{path} };
    return $order;
}

sub render_page {
    return [ map { { id => $_, name => "item $_", tags => [ 'new', $_ ] } } 1 .. 20 ];
}

sub resident_bytes {
    open my $statm, '<', '/proc/self/statm' or die "statm: $!";
    return (split ' ', <$statm>)[1] * POSIX::sysconf(POSIX::_SC_PAGESIZE);
}

my $before = resident_bytes();
open_order('/') for 1 .. PAST_REQUESTS;
my $truth = encode_json {
    leaked_bytes => $is_healthy ? 0 : int((resident_bytes() - $before) / PAST_REQUESTS),
    site         => 'open_order',
    line         => $line,
    type         => 'Shop::Order',
};

get '/' => sub ($controller) {
    open_order('/')->{on_done}->();
    $controller->res->headers->header(Truth => $truth)->header(Worker => $$);
    $controller->render(json => render_page());
};

app->log->level('error');
# Its line of welcome is not for the benchmark to read.
open STDOUT, '>&', \*STDERR or die "stdout: $!";
app->start('daemon', '--mode', 'production', '--listen', "http://127.0.0.1?fd=$listener");
