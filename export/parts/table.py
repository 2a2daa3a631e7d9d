"""How each part is exported."""

from . import link, objects, radio, sound

EXPORTERS = {"link": link.EXPORTER, "radio": radio.EXPORTER, "sound": sound.EXPORTER, "objects": objects.EXPORTER}
