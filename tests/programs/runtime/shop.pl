# Holds values in each way that Perl has, with one package for each way. Each line of its input
# names a sub to call. It uses only what perl-base has.
use strict;
use warnings;

package Shop;

use Scalar::Util qw(weaken);

our %visitors;
my @orders;
my $destroyed = 0;

{
    my %coupons;
    sub remember { $coupons{"secret_$_[0]"} = bless \(my $code = $_[0]), 'Shop::Coupon' }
}

sub plant {
    for my $number (1 .. shift) {
        $visitors{"secret_$number"} = bless { notes => 'n' x 1000 . $number }, 'Shop::Visitor';
        push @orders, bless [$number], 'Shop::Order';
        remember($number);
    }
    return 0;
}

sub session {
    my ($package, $is_weak) = @_;
    my $self = bless {}, $package;
    $self->{on_close} = sub { $self->{closed} = 1 };
    my $result = $self;
    weaken $self if $is_weak;
    return $result;
}

sub cycles {
    for (1 .. shift) {
        session('Shop::Session', 0);
        session('Shop::Mended', 1);
    }
    return 0;
}

# What an XS module does when it forgets to make a value mortal.
sub leak {
    for (1 .. shift) {
        my $label = bless {}, 'Shop::Label';
        &Internals::SvREFCNT($label, 2);
    }
    return 0;
}

sub Shop::Visitor::DESTROY { $destroyed++ }

# Frees every third, so that the arenas have holes, and says how many are left by Perl's account.
sub thin {
    my $before = keys %visitors;
    delete $visitors{'secret_' . 3 * $_} for 1 .. $before / 3;
    return $before - $destroyed;
}

$| = 1;
print "ready\n";
while (my $line = <STDIN>) {
    my ($name, $argument) = split ' ', $line;
    print 'ok ', Shop->can($name)->($argument), "\n";
}
