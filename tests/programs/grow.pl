# For "grow COUNT", keeps that many more records. Speaks the handshake of handshake.h.
use strict;
use warnings;

my @history;

sub remember {
    my ($number) = @_;
    (my $text = "record $number " . 'x' x 700) =~ s/x{100}/y/;
    push @history, { text => $text, words => [sort { $b cmp $a } split / /, $text] };
}

$| = 1;
print "ready\n";
while (my $line = <STDIN>) {
    remember($_) for 1 .. (split ' ', $line)[1];
    print "ok\n";
}
