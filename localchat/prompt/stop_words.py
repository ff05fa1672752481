"""Words that say nothing of what a message is about."""

# Those that say how to answer, or that every sentence has. Other languages rely on rarity alone.
_STOP_WORDS = """
    a about above after again all also am an and answer any are as at attached be been before below briefly bullet but
    by can content could d describe did do document does dr earlier explain file following for from gist give had has
    have he her here him his how i idea ideas if in into is it its just key know ll m main me mention mentioned more my
    no not now of on one only or our over overview paragraph please point points question re recall remember remind
    reply s said say says sentence sentences she short should so some summarise summarize summary t tell text than thank
    thanks that the their them then there these they this those tl tldr to told us ve was we were what when where which
    who whole whom why will with would you your
"""
# Those that react to a reply or ask for it in another form. They count in a search, but never start one.
_SMALL_TALK = """
    alright amazing another ask asked awesome better bit brief brilliant bye cheers clear clearer concise continue cool
    correct detail detailed details didn different don elaborate else enough example examples excellent expand fewer
    fine five formal friendlier go going good goodbye got great haha hello helped helpful helps hey hi hmm informal
    instead interesting keep less like line lines list little lol long longer lot love make makes many mean morning much
    never mind next nice night nope oh ok okay once perfect plain put really redo repeat rephrase retry reword rewrite
    right see sense shorten shorter simple simpler simplify simply sorry sounds stop sure table terms three thx too
    translate try two understand understood use useful very wait way well word words works wordy wow write wrong yeah
    yep yes
    english french german spanish italian portuguese russian chinese japanese
    danke dank vielen bitte kürzer weiter ja nein gut merci beaucoup plus court oui non bien gracias muchas por favor
    más corto sí vale obrigado obrigada grazie спасибо большое пожалуйста короче дальше да нет хорошо 谢谢 好的 继续
    ありがとう ありがとうございます 감사합니다 شكرا teşekkürler धन्यवाद
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())
SMALL_TALK_WORDS = frozenset(_SMALL_TALK.split())
