"""The words of which helm, kustomize and Go make their errors. Add none that could be a password."""

_WORDS = """
- a about above absolute accept access accumulating accumulation add adding address after against alias
aliases allowed already also ambiguous an anchor and annotation annotations another any api apis apiversion
appear appears append applied apply applying archive are args argument arguments array as asked associated at
authority available bad base base64 bases be because been before beginning behavior being below between blank
block bool boolean both bounds build builtin but by byte bytes call called calling can can't candidate cannot
canonical cast certificate changed character characters chart charts check checking client closed closing
cluster code collection column command comparison compile complete component components config configmap
configuration configuring conflict conflicting conflicts connect connection considering constraint contain
contains content contents context continue control conversion convert converting copy could couldn't count crd
crds create creating credentials current cycle data deadline decode decoding decompressed define defined
definition delete delimiter denied dependencies dependency deprecated depth detect detected dial did different
directory disabled discovery divide do doc document does doesn't don't duplicate duration during either
element elements else empty encode encountered end ended ensure entries entry env eof equal err error errors
escape evaluate evaluating exactly exceeded excessive exclusive exclusivemaximum exclusiveminimum exec
executable execute executing execution exist exists expand expect expected expecting expression failed failing
failure false fetch field fieldpath fields fieldspec file filename files filter find first float64 following
for forbidden format found from function generate generator get getting give given go got group gvk handshake
has have helm host i/o id identifier ids if illegal illegally implemented in include incompatible indentation
index indicator information inline input inside install installable installed int int64 integer interface
internal into invalid is it item items iterate json json-pointer jsonschema key key=value keys kind kubernetes
kustomization kustomizations kustomize kv label labels larger least length less library limit line list
literal load loading logged looking lookup malformedyamlerror manifest manifests map mapping mappingnode
marshal match matches matching maxcontains maximum maxitems maxlength maxproperties may meet merge merged
merging metadata metaschema method mincontains minimum minitems minlength minproperties mismatch missing more
most multiple multipleof must mutually name named names namespace need negative nested new nil no node nodes
non none not nothing null number object objects occurred of on one only open operand operation operator option
options options.index or order original other out output outside over overflow pairs parameter parent parse
parsing patch patches patchjson6902transformer patchstrategicmergetransformer patchtransformer path paths
pattern perhaps permission pipe pipeline plugin pointer possible previous problem processing produces
properties property propertyname provide provided quote quoted range reachability read reading received
recognized recursed reference referenced references refused regex regexp registered release remove render
rendered rendering repeat repeats replace replacement replacements replacementtransformer request requested
require required requires reserved reset resolve resource resources retrieve returned route run runtime same
scalar scalarnode scanning schema scope security select selected selector semantic separator sequence
sequencenode server set setting should signed simple single size slice sm source sources specifications
specified specify start status strategic stream string strings struct subchart such supported syntax tab table
tag target targets tcp template than that the there this time timeout tls to token too tpl transformer trouble
true trying two type types unable unauthorized unclosed undefined under unexpected unique unknown unmarshal
unmarshaling unmarshalling unpacking unquote unreachable unspecified unsupported unterminated update upgrade
url urlloader use used using utf8 valid validate validating validation value values var variable vars verify
version violates visited volume want was when where which while with within without wrong x509 yaml yet you
zero
"""
VOCABULARY = frozenset(_WORDS.split())
