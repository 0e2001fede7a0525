# Allocates in many ways, or leaks. frames.py describes the commands.
use strict;
use warnings;
use List::Util qw(first);

my (@kept, @planted);

# As JSON. `caller` pairs each line with the sub that it calls, and counts an eval block as a sub.
sub traceback {
    my @frames;
    my (undef, $file, $line) = caller 0;
    for (my $depth = 1; ; $depth++) {
        my (undef, $next_file, $next_line, $name, undef, undef, $text, $is_require) = caller $depth;
        next if defined $name && $name eq '(eval)' && !defined $text && !$is_require;
        push @frames, sprintf '["%s","%s",%d]', $name // 'main program', $file =~ s/^\(eval .*/(eval)/r, $line;
        return '[' . join(',', @frames) . ']' unless defined $name;
        ($file, $line) = ($next_file, $next_line);
    }
}

sub plant {
    my $size = 200_000 + 10_000 * @planted;
    vec($kept[@planted], $size, 8) = 1, push @planted, "[$size," . traceback() . ']';
    return 1;
}

package Shop::Till {
    sub TIESCALAR { bless {} }
    sub FETCH { main::plant() }
    sub DESTROY { main::plant() }
}

sub recursive {
    my ($depth) = @_;
    return $depth ? recursive($depth - 1) : plant();
}

sub plant_all {
    my ($path) = @_;
    plant();
    for my $closure (sub { plant() }) {
        eval { $closure->() };
    }
    first { plant() } 1;
    my @sorted = sort { plant() } 1, 2;
    {
        tie my $total, 'Shop::Till';
        my $copy = $total;
    }
    recursive(30);
    eval "\n" x $_ . "sub made_$_ { plant() } made_$_(); undef &made_$_" for 1 .. 3;
    open my $file, '>', $path or die "$path: $!";
    print $file '[', join(',', @planted), ']';
}

my %makers = (
    instance => sub { bless {}, 'Shop::Visitor' },
    hash     => sub { +{} },
    array    => sub { [ undef, undef ] },
);

sub remember { $kept[ $_[1] ] = $_[0]->() }
sub glance { my $visitor = $_[0]->(); return }

sub leak {
    my $make = $makers{ $_[0] };
    @kept = (undef) x 100_000;
    print "ok 0\n";
    for my $number (0 .. $#kept) {
        glance($make);
        remember($make, $number);
        glance($make);
        select undef, undef, undef, 0.01 if $number % 5 == 0;
    }
}

$| = 1;
print "ready\n";
while (<STDIN>) {
    my ($command, $argument) = split;
    ($command eq 'plant' ? \&plant_all : \&leak)->($argument);
    print "ok 0\n";
}
